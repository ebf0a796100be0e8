"""How often the checks for censoring, drift and confounding reject an offline dataset.

python benchmarks/log_checks.py [KIND...] [--logs 30] [--first-seed 0] [--episodes 100 500 2000]

The checks run without the estimator, on the rows that take action 1 or, for a Box, that are near
it. Each KIND's datasets cycle through the sizes. Those in `INVALID` run only if named.
"""

import argparse
import time

import numpy as np
from gymnasium import spaces
from scipy.special import expit
from scipy.stats import norm

from zoo.datasets.arrays import DatasetArrays
from zoo.evaluation.offline.censoring import find_informative_censoring
from zoo.evaluation.offline.dependence import find_dependence
from zoo.evaluation.offline.steps import TransitionTable
from zoo.stats.intervals import proportion_interval


def build_dataset(
    observations, actions, rewards, probabilities, lengths=None, ended=None, costs=None
):
    """Build a dataset from arrays [episodes, steps, ...], truncating episodes to `lengths`."""
    episode_count, horizon = rewards.shape
    lengths = np.full(episode_count, horizon) if lengths is None else lengths
    is_logged = np.arange(horizon) < lengths[:, None]
    observations = np.atleast_3d(observations).astype(np.float32)
    arrays = {"observations": observations, "actions": actions, "rewards": 1.0 * rewards}
    arrays |= {"probabilities": probabilities} | ({} if costs is None else {"costs": 1.0 * costs})
    return DatasetArrays.from_steps(
        {name: array[is_logged] for name, array in arrays.items()},
        np.append(0, lengths.cumsum()),
        lengths == horizon if ended is None else ended,
        spaces.Box(-np.inf, np.inf, observations.shape[2:]),
        spaces.Box(-9, 9, (1,)) if actions.ndim == 3 else spaces.Discrete(2),
    )


def sample_actions(rng, propensities):
    actions = (rng.random(propensities.shape) < propensities).astype(int)
    return actions, np.where(actions, propensities, 1 - propensities)


def get_times(episode_count):
    return np.linspace(0, 1, episode_count)[:, None]


def simulate_rare_clicks(rng, episode_count):
    """One step, a reward in 1% of the rows, and a logging policy that switches."""
    contexts = rng.integers(5, size=(episode_count, 1))
    actions, probabilities = sample_actions(rng, np.where(get_times(episode_count) < 0.9, 0.8, 0.1))
    clicks = rng.random(actions.shape) < 0.004 * (contexts + actions)
    return build_dataset(contexts, actions, clicks, probabilities)


def simulate_heavy_tails(rng, episode_count):
    """Pareto losses, and a logging policy that changes gradually."""
    states = rng.integers(3, size=(episode_count, 5))
    actions, probabilities = sample_actions(rng, expit(4 * get_times(episode_count) + states - 3))
    rewards = states - (1 + actions) * rng.pareto(1.5, states.shape)
    return build_dataset(states, actions, rewards, probabilities, costs=rewards < -10)


def simulate_history_dependent(rng, episode_count):
    """The logging policy follows the last reward, and a feature identifies few episodes."""
    features = np.repeat(rng.integers(episode_count // 5, size=(episode_count, 1)), 10, axis=1)
    actions = np.zeros(features.shape, int)
    probabilities, rewards = np.zeros((2, episode_count, 10))
    for step in range(10):
        propensities = expit(2 * rewards[:, step - 1])
        actions[:, step], probabilities[:, step] = sample_actions(rng, propensities)
        rewards[:, step] = rng.normal(np.sin(features[:, step]) * actions[:, step])
    return build_dataset(features, actions, rewards, probabilities)


def simulate_wear(rng, episode_count):
    """Machines that break down, a fifth of them truncated at random, and the latest running."""
    wear = np.zeros((episode_count, 12))
    propensities = np.repeat(0.2 + 0.6 * get_times(episode_count), 12, axis=1)
    actions, probabilities = sample_actions(rng, propensities)
    for step in range(1, 12):
        increments = rng.random(episode_count) < 0.6
        wear[:, step] = (wear[:, step - 1] + increments) * (1 - actions[:, step - 1])
    broken = rng.random(wear.shape) < 0.01 + 0.03 * wear
    ends = np.where(broken.any(1), broken.argmax(1) + 1, 12)
    is_truncated = (rng.random(episode_count) < 0.2) | (get_times(episode_count)[:, 0] > 0.9)
    lengths = np.where(is_truncated, np.minimum(ends, rng.integers(1, 12, episode_count)), ends)
    rewards = 2 - actions - 20 * broken
    return build_dataset(wear, actions, rewards, probabilities, lengths, lengths == ends, broken)


def simulate_smooth(rng, episode_count):
    """Nonlinear rewards of three continuous observations, and a softmax that sharpens."""
    states = rng.normal(size=(episode_count, 3, 3))
    scores = np.sin(2 * states[..., 0]) + states[..., 1] * states[..., 2]
    actions, probabilities = sample_actions(rng, expit(2 * get_times(episode_count) * scores))
    rewards = rng.normal(actions * scores, 0.2 + np.abs(states[..., 0]) / 2)
    return build_dataset(states, actions, rewards, probabilities)


def simulate_classifier(rng, episode_count):
    """The reward is 1 for the right label of eight features, which the logging policy knows."""
    states = rng.normal(size=(episode_count, 1, 8))
    labels = states @ rng.normal(size=8) + states[..., 0] ** 2 > 1
    actions, probabilities = sample_actions(rng, np.where(labels, 0.85, 0.15))
    return build_dataset(states, actions, actions == labels, probabilities)


def simulate_control(rng, episode_count):
    """Deterministic nonlinear dynamics, Box actions, and a gain and a noise that change."""
    states, actions, densities = np.zeros((3, episode_count, 9))
    states[:, 0] = rng.normal(size=episode_count)
    times = get_times(episode_count)[:, 0]
    for step in range(8):
        means = 1 - times * states[:, step]
        scales = 1 - 0.7 * times
        actions[:, step] = rng.normal(means, scales)
        densities[:, step] = norm.pdf(actions[:, step], means, scales)
        states[:, step + 1] = np.sin(states[:, step]) + 0.5 * actions[:, step]
    rewards = -(states**2) - 0.1 * actions**2
    return build_dataset(states[:, :8], actions[:, :8, None], rewards[:, :8], densities[:, :8])


def simulate_shifting_contexts(rng, episode_count):
    """The observations shift over time, while the reward for each stays the same."""
    states = rng.normal(3 * get_times(episode_count)[..., None], size=(episode_count, 1, 2))
    actions, probabilities = sample_actions(rng, np.full((episode_count, 1), 0.5))
    rewards = rng.normal(actions * np.abs(states[..., 0] - 1) + np.tanh(states[..., 1]), 0.3)
    return build_dataset(states, actions, rewards, probabilities)


def simulate_drift(rng, episode_count):
    """Action 1 loses half a standard deviation in the latest 30% of the episodes."""
    states = rng.normal(size=(episode_count, 1))
    actions, probabilities = sample_actions(rng, np.full((episode_count, 1), 0.5))
    rewards = rng.normal(states - 0.5 * actions * (get_times(episode_count) > 0.7))
    return build_dataset(states, actions, rewards, probabilities)


def simulate_confounding(rng, episode_count):
    """A hidden variable moves the log-odds by 1 and the reward by 0.3 standard deviations."""
    states, hidden = rng.normal(size=(2, episode_count, 1))
    actions, probabilities = sample_actions(rng, expit(states + hidden))
    rewards = rng.normal(states + states**2 / 2 + 0.3 * hidden)
    return build_dataset(states, actions, rewards, probabilities)


def simulate_censoring(rng, episode_count):
    """An episode is truncated with probability 4% after action 1, and 1% after action 0."""
    actions, probabilities = sample_actions(rng, np.full((episode_count, 6), 0.5))
    is_truncated = rng.random(actions.shape) < 0.01 + 0.03 * actions
    lengths = np.where(is_truncated.any(1), is_truncated.argmax(1) + 1, 6)
    states = rng.normal(size=actions.shape)
    return build_dataset(states, actions, rng.normal(states), probabilities, lengths)


VALID = {
    "rare-clicks": simulate_rare_clicks,
    "heavy-tails": simulate_heavy_tails,
    "history-dependent": simulate_history_dependent,
    "wear": simulate_wear,
    "smooth": simulate_smooth,
    "classifier": simulate_classifier,
    "control": simulate_control,
    "shifting-contexts": simulate_shifting_contexts,
}
INVALID = {
    "drift": simulate_drift,
    "confounding": simulate_confounding,
    "censoring": simulate_censoring,
}


def run_checks(dataset, rng):
    steps = TransitionTable.from_dataset(dataset, dataset.observation_space)
    distances = np.abs(steps.actions[:, 0] - 1)
    weights = np.maximum(1 - distances, 0)
    return find_informative_censoring(steps) or find_dependence(steps, weights, rng)


def format_rate(rejection_count, dataset_count):
    low, high = proportion_interval(rejection_count, dataset_count)
    return f"rejected {rejection_count} of {dataset_count} logs [{low:.1%}, {high:.1%}]"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(VALID))
    parser.add_argument("--logs", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, nargs="+", default=[100, 500, 2000])
    arguments = parser.parse_args()
    total_rejections = 0
    for scenario in arguments.kinds:
        rejection_count = 0
        start_time = time.process_time()
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.logs):
            rng = np.random.default_rng(seed)
            episode_count = arguments.episodes[seed % len(arguments.episodes)]
            reason = run_checks((VALID | INVALID)[scenario](rng, episode_count), rng)
            if reason:
                rejection_count += 1
                if scenario in VALID:
                    print(f"  seed {seed}, {episode_count} episodes: {reason}")
        seconds = (time.process_time() - start_time) / arguments.logs
        rate = format_rate(rejection_count, arguments.logs)
        print(f"{scenario}: {rate}, {seconds:.2f} CPU-seconds each", flush=True)
        total_rejections += rejection_count
    print(f"all: {format_rate(total_rejections, arguments.logs * len(arguments.kinds))}")
