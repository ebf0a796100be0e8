"""The calibration of a quantile critic at the initial state, and a linear baseline for it."""

import numpy as np
import pandas as pd

from zoo import risk
from zoo.arrays import Array
from zoo.evaluation.adapters import Observations
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.episodes import run_episodes
from zoo.evaluation.finite import tabulate_policy
from zoo.evaluation.result import Evaluation
from zoo.policy.base import Policy, QuantilePredictor, midpoints
from zoo.seeding import Purpose
from zoo.simulation.task import Task

LEVELS = midpoints(50)
BASELINE_LEVELS = LEVELS[[0, 2, 4, 12, 24, 37, 47]]
BASELINE_EPISODES = 100


def has_single_initial_state(task: Task) -> bool:
    """Return whether `task` is finite and has a single initial state."""
    return task.table is not None and np.count_nonzero(task.table.start) == 1


def compare_initial_quantiles(
    policy: Policy, task: Task, evaluation: Evaluation
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the predicted and the true quantiles, and the predicted CVaR with its error.

    The error is in standard deviations of the return.
    """
    assert isinstance(policy, QuantilePredictor)
    assert task.table is not None
    assert evaluation.distribution is not None
    initial_state = task.table.start.argmax()
    observation = task.table.observations[initial_state]
    policy.reset()
    action = tabulate_policy(policy, task.table, deterministic=True)[initial_state].argmax()
    predicted = policy.quantiles(observation, LEVELS)[action]
    exact = [float(risk.VaR(level)(*evaluation.distribution)) for level in LEVELS]
    predicted_cvar = float(policy.quantiles(observation, evaluation.alpha * LEVELS)[action].mean())
    cvar_error = np.nan
    if evaluation.variance > 1e-9:
        cvar_error = abs(predicted_cvar - evaluation.cvar) / evaluation.variance**0.5
    quantiles = pd.DataFrame({"level": LEVELS, "predicted": predicted, "true": exact})
    return quantiles, {"predicted_cvar": predicted_cvar, "cvar_error": cvar_error}


def fit_linear_baseline(policy: Policy, task: Task, config: EvaluationConfig) -> pd.DataFrame:
    """Regress quantiles of the return to go on the observation, and predict the initial ones."""
    from sklearn.linear_model import QuantileRegressor

    steps: list[tuple[Array, Observations, Array]] = []
    config = config.model_copy(update={"episodes": BASELINE_EPISODES})
    results = run_episodes(
        policy, task, config, Purpose.VALIDATION, watch=lambda *step: steps.append(step)
    )
    episodes, observations, partial_returns = map(np.concatenate, zip(*steps, strict=True))
    has_action = pd.Series(episodes).duplicated(keep="last").to_numpy()
    inputs = policy.encode(observations)
    returns_to_go = results.returns[episodes] - partial_returns
    predictions = []
    for level in BASELINE_LEVELS:
        regressor = QuantileRegressor(quantile=level, alpha=0)
        regressor.fit(inputs[has_action], returns_to_go[has_action])
        predictions.append(regressor.predict(inputs[:1])[0])
    return pd.DataFrame({"level": BASELINE_LEVELS, "linear": predictions})
