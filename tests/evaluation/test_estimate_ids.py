"""An estimate distinguishes action ids that float32 would merge."""

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.envs.batched import mark_batched


@pytest.mark.parametrize("first_id", [20_000_003, 2**62 + 1])
def test_an_estimate_uses_the_rows_of_the_exact_id(first_id):
    indices = np.arange(300) % 3
    table = {"episode": range(300), "obs": 0, "action": first_id + indices, "reward": 10 * indices}
    pd.DataFrame(table).to_csv("log.csv", index=False)

    def estimate_action(action):
        return zoo.evaluate(mark_batched(lambda states: np.full(len(states), action)), "log.csv")

    assert estimate_action(first_id + 2).mean == pytest.approx(20)
    assert f"takes the action {first_id + 3}, which" in estimate_action(first_id + 3).reason
