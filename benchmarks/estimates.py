"""The error of estimates from offline datasets, and the coverage of their intervals.

python benchmarks/estimates.py [CASE...] [--logs 30] [--first-seed 0] [--episodes 2000]

Each case's policies are evaluated in turn on fresh datasets. The default `data.held_out` leaves
2,000 episodes of a dataset of 5,000. Trained policies are cached in `--keep` for another run.
"""

import argparse
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import zoo
from zoo.envs.batched import mark_batched
from zoo.envs.execution import even_schedule
from zoo.envs.hedging import delta_hedge, whalley_wilmott

TRAINING_SEEDS = 500, 501, 502  # disjoint from the seeds of the evaluation datasets
TRAINING_EPISODES = 5000


class Dosing(gymnasium.Env):
    """Keep a drug's level near 1 for 12 steps. A high level risks a toxic event, which ends it."""

    observation_space = spaces.Box(-9, 99, (3,))
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 0, self.np_random.uniform(0.2, 0.5)], np.float32)
        return self.state, {}

    def step(self, action):
        age, level, clearance = self.state
        level = (level * (1 - clearance) + action[0]) * np.exp(self.np_random.normal(0, 0.1))
        toxic = self.np_random.random() < 0.3 / (1 + np.exp(5 * (1.8 - level)))
        self.state = np.array([age + 1, level, clearance], np.float32)
        reward = float(np.exp(-4 * (level - 1) ** 2) - 10 * toxic)
        return self.state, reward, bool(toxic or age == 11), False, {}


@mark_batched
def give_fixed_dose(observation):
    return np.full_like(observation[..., :1], 0.4)


@mark_batched
def give_adapted_dose(observation):
    return (0.4 + 0.3 * (0.6 - observation[..., 1:2] * (1 - observation[..., 2:]))).clip(0, 1)


def build_balancing_policy(gain):
    return mark_batched(
        lambda observation: (observation[..., 2] + gain * observation[..., 3] > 0).astype(int)
    )


@mark_batched
def buy_when_calm(observation):
    return (observation[..., 1] == 0).astype(int)


@mark_batched
def diagnose_by_margin(observation):
    """Test until one result leads by two, or six times."""
    test_count = observation[..., 0]
    positive_margin = observation[..., 1]
    return np.where(
        (abs(positive_margin) < 2) & (test_count < 6), 0, np.where(positive_margin >= 0, 1, 2)
    )


def cross_frozen_lake(observation):
    return (0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0)[observation]


GREEDY_RECORDING = {"policy": "optimal", "uniform": 0.3}
EVEN_RECORDING = {"policy": even_schedule, "noise": 0.15}
DELTA_RECORDING = {"policy": delta_hedge, "noise": 0.15}
# The environment, the arguments that record its datasets, and the policy or the agent to evaluate.
CASES = {
    "maintenance": ("zoo/Maintenance-v0", GREEDY_RECORDING, "iqn-static"),
    "execution": ("zoo/Execution-v0", EVEN_RECORDING, "dsac-cvar"),
    "hedging": ("zoo/Hedging-v0", DELTA_RECORDING, "dsac-cvar"),
    "band": ("zoo/Hedging-v0", DELTA_RECORDING, whalley_wilmott),
    "portfolio": ("zoo/Portfolio-v0", GREEDY_RECORDING, buy_when_calm),
    "diagnosis": ("zoo/Diagnosis-v0", GREEDY_RECORDING, diagnose_by_margin),
    "dosing": (Dosing, {"policy": give_fixed_dose, "noise": 0.15}, give_adapted_dose),
    "cartpole": (
        zoo.Task("CartPole-v1", {"max_episode_steps": 60}),
        {"policy": build_balancing_policy(0), "uniform": 0.5},
        build_balancing_policy(0.005),
    ),
    "lake": ("FrozenLake-v1", GREEDY_RECORDING, cross_frozen_lake),
}


def train_policies(case, policy_directory):
    task, record_options, agent = CASES[case]
    for seed in TRAINING_SEEDS:
        run_directory = policy_directory / f"{case}-{seed}"
        if not (run_directory / "policy.json").exists():
            dataset_path = run_directory.with_suffix(".parquet")
            dataset_path.unlink(missing_ok=True)
            zoo.record(
                env=task, episodes=TRAINING_EPISODES, out=dataset_path, seed=seed, **record_options
            )
            zoo.train(agent, str(dataset_path), out=run_directory, seed=seed)
        yield zoo.load_policy(run_directory)


def measure_case(case, seeds, episodes, policy_directory):
    task, record_options, policy_or_agent = CASES[case]
    policies = (
        list(train_policies(case, policy_directory))
        if isinstance(policy_or_agent, str)
        else [policy_or_agent]
    )
    reference_episodes = 200_000 if str(task).startswith("zoo/") else 30_000
    truths = [
        zoo.evaluate(policy, task, episodes=reference_episodes, threads=1) for policy in policies
    ]
    errors_by_metric = {"mean": [], "cvar": []}
    seconds = []
    for seed in seeds:
        policy = policies[seed % len(policies)]
        truth = truths[seed % len(policies)]
        with tempfile.TemporaryDirectory() as temporary_directory:
            dataset_path = Path(temporary_directory, "log.parquet")
            zoo.record(env=task, episodes=episodes, out=dataset_path, seed=seed, **record_options)
            keys = {"states": 16} if case == "lake" else {}
            start_time = time.process_time()
            estimate = zoo.evaluate(policy, zoo.Task(dataset_path, log_keys=keys), unseen=True)
            seconds.append(time.process_time() - start_time)
        for metric in errors_by_metric if estimate.covered else ():
            triple = np.array([getattr(estimate, metric), *estimate.get_interval(metric)])
            errors_by_metric[metric].append((triple - getattr(truth, metric)) / truth.variance**0.5)
    print(
        f"{case}: a figure from {len(errors_by_metric['mean'])} of {len(seeds)} logs "
        f"of {episodes} episodes, "
        f"in {np.median(seconds):.1f} CPU-seconds; true CVaR "
        f"{[round(truth.cvar, 3) for truth in truths]}, standard deviation "
        f"{[round(truth.variance**0.5, 3) for truth in truths]}"
    )
    for metric, triples in errors_by_metric.items() if errors_by_metric["mean"] else ():
        errors, low, high = np.transpose(triples)
        print(
            f"  {metric}: median error {np.median(abs(errors)):.3f}, bias {errors.mean():+.3f}, "
            f"median width {np.median(high - low):.2f} standard deviations; held "
            f"{np.sum((low <= 1e-9) & (high >= -1e-9))} of {len(errors)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--logs", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as default_directory:
        for case in arguments.cases:
            seeds = range(arguments.first_seed, arguments.first_seed + arguments.logs)
            measure_case(case, seeds, arguments.episodes, arguments.keep or Path(default_directory))
