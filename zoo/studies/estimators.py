"""The experiment on the paper's central claim, that the direct variance estimator is better."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from zoo import files
from zoo.agents.linear.estimators import Estimators, train_estimators
from zoo.agents.linear.kernel_envs import TableKernelEnv, build_kernel_env
from zoo.agents.linear.loop import allocate_trajectory
from zoo.agents.linear.policy import LinearPolicy
from zoo.agents.linear.rules import Learner
from zoo.arrays import Array
from zoo.errors import InputError, TrainingError
from zoo.exact.moments import moments
from zoo.exact.planner import maximize_mean
from zoo.policy.features import TabularCoder
from zoo.seeding import Purpose, create_generator
from zoo.simulation.source import build_task
from zoo.studies.schema import ESTIMATOR_NAMES, EstimatorCondition, EstimatorStudy

CURVE_POINT_COUNT = 10
CURVE_COLUMNS = ["condition", "agent", "step_size", "seed", "episodes", "error", "negative"]
MAX_EPISODE_STEPS = 100_000  # The exact variance is that of episodes without a time limit.


def _mix_with_uniform(policy: Array, epsilon: float) -> Array:
    action_count: int = policy.shape[-1]
    return (1 - epsilon) * policy + epsilon * (1 / action_count)


def _get_curve_episodes(study: EstimatorStudy) -> Array:
    """Return the cumulative episode count at each point of a curve, after a leading 0."""
    point_count = min(CURVE_POINT_COUNT, study.episodes)
    return np.linspace(0, study.episodes, point_count + 1).round().astype(int)


class EstimatorExperiment:
    """Both estimators of a fixed policy's variance, under one condition."""

    def __init__(self, study: EstimatorStudy, condition: EstimatorCondition) -> None:
        self.study = study
        self.condition = condition
        task = build_task(study.env)
        linear_policy = LinearPolicy(task.observation_space, task.action_space, 1.0, 1, 1)
        table = task.table
        if table is None or not isinstance(linear_policy.encode, TabularCoder):
            raise InputError(f"env: estimators need a finite task of numbered states: {task.name}")
        gamma = task.gamma or 0.99
        policy = _mix_with_uniform(maximize_mean(table, gamma), study.policy_epsilon)
        behavior_policy = _mix_with_uniform(policy, condition.behaviour_epsilon)
        self.exact_moments = moments(table, policy, gamma, behaviour=behavior_policy)
        theta, behavior_theta = np.log(np.maximum([policy, behavior_policy], 1e-300))
        pi, u = np.zeros((2, table.shape[1]))
        self.actor = Learner(
            theta, theta * 0, theta * 0, behavior_theta, pi, u, gamma, 1.0, np.inf, True, False
        )
        self.env = build_kernel_env(task, linear_policy)
        self.trajectory = allocate_trajectory(MAX_EPISODE_STEPS, 1)

    def run_seed(self, seed: int, step_sizes: list[float]) -> Array:
        """Return the RMS errors and the fractions of negative estimates, weighted by visits.

        The result has the shape [2 metrics, estimator, curve point, step size].
        """
        assert isinstance(self.env, TableKernelEnv)
        condition = self.condition
        exact = self.exact_moments
        learns_values = condition.values == "learned"
        noise = create_generator(seed, Purpose.WEIGHTS).standard_normal(exact.q.shape)
        q = (0 if learns_values else exact.q) + condition.value_noise * noise
        sigma = np.zeros((*q.shape, len(step_sizes)))
        second_moment = sigma + q[..., None] ** 2  # Both estimates start at a variance of 0.
        steps = np.array(step_sizes)
        value_step = self.study.value_step * learns_values
        state = Estimators(
            q, sigma, second_moment, steps, steps * 0, q * 0, value_step, condition.trace
        )
        rng = create_generator(seed, Purpose.EPISODES)
        curve = []
        for count in np.diff(_get_curve_episodes(self.study)).tolist():
            train_estimators(
                self.env, self.actor, state, count, np.zeros((1, 4)), self.trajectory, rng
            )
            weights = state.visits[..., None] / state.visits.sum()
            with np.errstate(all="ignore"):  # A step size may diverge, and is then not selected.
                estimates = np.stack([sigma, second_moment - q[..., None] ** 2])
                errors = np.sqrt((weights * (estimates - exact.sigma[..., None]) ** 2).sum((1, 2)))
            negative_fractions = (weights * (estimates < 0)).sum((1, 2))
            curve.append([np.nan_to_num(errors, nan=np.inf, posinf=np.inf), negative_fractions])
        return np.moveaxis(np.array(curve), 0, 2)


def measure_errors(study: EstimatorStudy, output_directory: Path) -> float:
    """Write each estimator's curves at its own best step size, and return the elapsed seconds."""
    start_time = time.monotonic()
    episodes = _get_curve_episodes(study)[1:]
    records = []
    for label, condition in study.conditions.items():
        experiment = EstimatorExperiment(study, condition)
        tuning_curves = [experiment.run_seed(seed, study.step_sizes) for seed in study.tuning_seeds]
        final_errors = np.mean(tuning_curves, 0)[0, :, -1]
        best_step_sizes = [study.step_sizes[index] for index in final_errors.argmin(1)]
        for seed in study.seeds:
            curves = experiment.run_seed(seed, best_step_sizes)
            for index, name in enumerate(ESTIMATOR_NAMES):
                step_size = best_step_sizes[index]
                errors, negative_fractions = curves[:, index, :, index]
                if not np.isfinite(errors).all():
                    raise TrainingError(
                        f"the {name} estimate diverged; lower step_sizes ({step_size})"
                    )
                points = zip(episodes, errors, negative_fractions, strict=True)
                records += [(label, name, step_size, seed, *point) for point in points]
    text = pd.DataFrame(records, columns=CURVE_COLUMNS).to_csv(index=False, float_format="%.5g")
    files.write_text(output_directory / "curve.csv", text)
    return time.monotonic() - start_time
