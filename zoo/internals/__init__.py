"""Every use of a library's private names. pyproject.toml bounds the versions of these libraries."""
