import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm

from zoo import risk
from zoo.errors import InputError
from zoo.risk import metrics

ONE_TO_TEN = np.arange(1.0, 11)
NORMAL_RETURNS = 3 + 2 * norm.ppf((np.arange(100_000) + 0.5) / 100_000)
COHERENT_SPELLINGS = ["mean", "cvar:0.3", "evar:0.3", "wang:-0.75", "pow:-2"]
ALL_SPELLINGS = [
    *COHERENT_SPELLINGS,
    "var:0.3",
    "entropic:0.5",
    "mean-variance:0.5",
    "cpw:0.71",
    "norm:3",
    "pow:2",
]
RETURN_ARRAYS = arrays(float, 7, elements=st.floats(-50, 50))


@pytest.mark.parametrize(
    ("measure", "expected"), [(risk.value_at_risk, 3), (risk.cvar, 1.8), (risk.evar, 1.465719)]
)
def test_tail_measures_of_ten_samples(measure, expected):
    assert measure(ONE_TO_TEN[::-1], 0.25) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("spelling", "z_score"),
    [
        ("cvar:0.1", -1.755),
        ("var:0.1", norm.ppf(0.1)),
        ("evar:0.5", -np.sqrt(-2 * np.log(0.5))),
        ("wang:-0.75", -0.75),
        ("pow:-2", -0.846),
        ("pow:2", 0.846),
        ("entropic:0.25", -0.25),
        ("mean-variance:0.5", -1),
        ("norm:3", 0),
    ],
)
def test_measures_match_closed_forms_on_a_normal_distribution(spelling, z_score):
    assert risk.parse(spelling)(NORMAL_RETURNS) == pytest.approx(3 + 2 * z_score, abs=3e-3)


def test_boundary_cases():
    assert risk.evar([1, 5, 9], 0.3) == pytest.approx(1)
    assert [risk.evar(ONE_TO_TEN, 1), risk.cvar(ONE_TO_TEN, 1)] == pytest.approx([5.5, 5.5])
    assert [risk.value_at_risk(ONE_TO_TEN, k / 10) for k in range(1, 11)] == list(ONE_TO_TEN)
    assert risk.entropic([-1e4, 0], 1) == pytest.approx(-1e4 + np.log(2))
    assert risk.variance(ONE_TO_TEN) == pytest.approx(ONE_TO_TEN.var(ddof=1))
    assert risk.expected_utility([1, 9], np.sqrt, [3, 1]) == 1.5


@pytest.mark.parametrize(
    "spelling", ["cvar:0.3", "wang:0.5", "pow:-2", "pow:1", "cpw:0.71", "norm:3"]
)
def test_weighting_atoms_by_h_equals_distorting_levels_by_beta(spelling):
    measure = risk.parse(spelling)
    levels = measure.beta((np.arange(20_000) + 0.5) / 20_000)
    assert measure(ONE_TO_TEN) == pytest.approx(np.ceil(10 * levels).mean(), abs=1e-3)


@pytest.mark.parametrize("spelling", ALL_SPELLINGS)
def test_atoms_batches_and_torch_agree(spelling):
    measure = risk.parse(spelling)
    counts = np.array([2, 0, 1, 4])
    atoms = np.array([[3.0, -900, 1, 2], [0, 7, 5, -1]])
    expected = [measure(row.repeat(counts)) for row in atoms]
    assert measure(atoms, counts) == pytest.approx(expected)
    assert measure(torch.tensor(atoms), torch.tensor(counts)).numpy() == pytest.approx(expected)
    assert risk.parse(str(measure)) == measure


@pytest.mark.parametrize("spelling", ALL_SPELLINGS)
def test_gradients_match_finite_differences(spelling):
    values = torch.tensor(np.random.default_rng(0).normal(size=(2, 9)), requires_grad=True)
    assert torch.autograd.gradcheck(risk.parse(spelling), values, atol=1e-4)


@pytest.mark.parametrize("spelling", COHERENT_SPELLINGS)
@given(x=RETURN_ARRAYS, y=RETURN_ARRAYS, scale=st.floats(0.01, 10), weight=st.floats(0, 1))
def test_coherence_and_concavity(spelling, x, y, scale, weight):
    measure = risk.parse(spelling)
    assert measure(x + abs(y)) >= measure(x) - 1e-6
    assert measure(scale * x) == pytest.approx(scale * measure(x), abs=1e-6)
    assert measure(x + scale) == pytest.approx(measure(x) + scale, abs=1e-6)
    assert measure(x + y) >= measure(x) + measure(y) - 1e-6
    assert (
        measure(weight * x + (1 - weight) * y)
        >= weight * measure(x) + (1 - weight) * measure(y) - 1e-6
    )


@given(x=RETURN_ARRAYS, y=RETURN_ARRAYS)
def test_entropic_is_concave_and_the_tail_measures_are_ordered(x, y):
    assert (
        risk.entropic((x + y) / 2, 0.5)
        >= (risk.entropic(x, 0.5) + risk.entropic(y, 0.5)) / 2 - 1e-6
    )
    assert risk.evar(x, 0.3) - 1e-6 <= risk.cvar(x, 0.3) <= risk.value_at_risk(x, 0.3) + 1e-6


def test_incoherent_measures_violate_the_axioms():
    x = np.array([-1.0, 0, 0, 0])
    y = np.array([0, -1.0, 0, 0])
    var = risk.VaR(0.4)
    assert var(x + y) < var(x) + var(y)
    assert var((x + y) / 2) < (var(x) + var(y)) / 2
    assert risk.mean_variance([0, 10], 1) < risk.mean_variance([0, 0], 1)
    assert risk.entropic(2 * x, 1) < 2 * risk.entropic(x, 1) - 0.1
    for measure in risk.CPW(), risk.Norm(), risk.Wang(1):
        draws = np.random.default_rng(0).normal(size=(2, 500, 4)) ** 3
        assert (measure(draws.sum(0)) < measure(draws).sum(0) - 1e-3).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: risk.cvar([], 0.1), "empty"),
        (lambda: risk.evar([1, np.nan], 0.1), "finite"),
        (lambda: risk.value_at_risk([1], 0), "alpha"),
        (lambda: risk.cvar([1], 1.5), "alpha"),
        (lambda: risk.mean([1, 2], [1, -1]), "non-negative"),
        (lambda: risk.parse("cvr:0.1"), "did you mean 'cvar'"),
        (lambda: risk.parse("cvar"), "cvar:0.1"),
        (lambda: risk.parse("wang:nan"), "cannot read"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.Mean(), 5.5),
        (metrics.Variance(), 55 / 6),
        (metrics.VaR(0.25), 3),
        (metrics.CVaR(alpha=0.25), 1.8),
        (metrics.EVaR(0.25), 1.465719),
        (metrics.ExpectedUtility(torch.square), 38.5),
        (metrics.RiskMetric("mean-variance:1"), 5.5 - 8.25),
    ],
)
def test_metrics_pool_batches(metric, expected):
    for batch in torch.tensor(ONE_TO_TEN).split(4):
        metric.update(batch)
    assert metric.compute().item() == pytest.approx(expected)
