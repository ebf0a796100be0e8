"""A DataFrame is reduced over its rows, as pandas reduces it."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from zoo import risk
from zoo.errors import InputError
from zoo.risk import metrics

# Square, so that a reduction over the wrong axis has the right shape.
RETURNS = pd.DataFrame(
    np.random.default_rng(0).normal(size=(4, 4)),
    index=pd.date_range("2024-01-01", periods=4),
    columns=["bonds", "gold", "oil", "stocks"],
)
WEIGHTS = pd.Series([1.0, 2.0, 3.0, 4.0], RETURNS.index)
SPELLINGS = "mean cvar:0.3 var:0.3 evar:0.3 evar:1 entropic:0.5 entropic:0 mean-variance:0.5 "
SPELLINGS += "blend:0.5:cvar:0.3 wang:-0.75 pow:-2 cpw:0.71 norm:3"
MEASURES = [
    *map(risk.parse, SPELLINGS.split()),
    risk.ExpectedUtility(np.tanh),
    risk.variance,
    partial(risk.cvar, alpha=0.3),
]


def test_cvar_of_days_by_assets_has_a_value_for_each_asset():
    returns = pd.DataFrame({"stocks": np.arange(1, 11), "bonds": 2.0})
    assert risk.cvar(returns, 0.25).to_dict() == pytest.approx({"stocks": 1.8, "bonds": 2})
    pd.testing.assert_series_equal(risk.variance(returns), returns.var())
    assert risk.cvar(pa.table(returns), 0.25) == pytest.approx([1.8, 2])


@pytest.mark.parametrize("weights", [None, WEIGHTS.to_numpy()])
@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_reduces_each_column(measure, weights):
    expected = RETURNS.apply(lambda column: measure(column.to_numpy(), weights=weights))
    pd.testing.assert_series_equal(measure(RETURNS, weights=weights), expected)


def test_pandas_weights_are_aligned_by_label():
    expected = RETURNS.mul(WEIGHTS, axis=0).sum() / 10
    pd.testing.assert_series_equal(risk.mean(RETURNS, WEIGHTS[::-1]), expected)
    assert risk.mean(RETURNS["oil"], WEIGHTS[::-1]) == pytest.approx(expected["oil"])
    weights = RETURNS.abs()
    expected = (RETURNS * weights).sum() / weights.sum()
    pd.testing.assert_series_equal(risk.mean(RETURNS, weights.iloc[::-1, ::-1]), expected)
    pd.testing.assert_series_equal(risk.mean(RETURNS, weights.to_numpy()), expected)
    with pytest.raises(InputError, match="differ in the labels of their index"):
        risk.mean(RETURNS, pd.Series(0.25, RETURNS.columns))


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        (RETURNS.assign(oil=RETURNS["oil"].shift()), "NaN or infinity in column 'oil'"),
        (RETURNS.reset_index(), "must be arrays of numbers"),
        (RETURNS[:0], "are empty"),
    ],
)
def test_an_invalid_table_is_an_input_error(returns, message):
    with pytest.raises(InputError, match=message):
        risk.cvar(returns, 0.5)


def test_a_metric_takes_one_column():
    assert metrics.Mean()(RETURNS["oil"]).item() == pytest.approx(RETURNS["oil"].mean())
    with pytest.raises(InputError, match="has 4 columns"):
        metrics.Mean().update(RETURNS)
