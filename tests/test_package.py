import zoo


def test_dir_lists_the_lazily_imported_public_names():
    assert set(zoo.__all__) <= set(dir(zoo))
