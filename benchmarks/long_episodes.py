"""Checks of PPO's objectives on long episodes that the study `long_episodes` does not make.

python benchmarks/long_episodes.py [fields] [rules] [robot] [lost_sales] [tune]

`lost_sales` reads that study's policies. `tune` only runs on request.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import field_environments as fields
import gymnasium
import numpy as np
from objectives import train_policy

import zoo
from zoo.evaluation.loading import load_policy_like
from zoo.studies.executor import Placement, map_on_processes

SEEDS = range(10, 13)
EPISODES = 1000
# Each environment's rule, and the grid on which its constants were tuned.
RULES = {
    "Reservoir": (fields.follow_level, {"target": (50, 60, 70), "gain": (0.2, 0.4, 0.8)}),
    "Autoscaler": (fields.track_load, {"headroom": (0, 0.5, 1), "min_servers": (3, 4, 5)}),
    "Fishery": (fields.keep_escapement, {"escapement": (0.5, 0.6, 0.65, 0.7, 0.75, 0.8)}),
}
INITIAL_RULES = {
    "zoo.envs.inventory:base_stock": zoo.Task("zoo/Inventory-v0"),
    "zoo.envs.hedging:one_year_band": zoo.Task("zoo/Hedging-v0", {"horizon": 250}),
}
OPTIMAL_COSTS = {
    2: 6.093,
    4: 6.836,
}  # of a period in the long run, by lead time, from value iteration
WARMUP_PERIODS = 50
STUDY_MODELS = Path(__file__).parents[1] / "models/long_episodes"


def describe_cvar(policy, task, episodes):
    evaluation = zoo.evaluate(policy, task, episodes=episodes)
    low, high = evaluation.get_interval("cvar")
    return f"CVaR {evaluation.cvar:.4g} [{low:.4g}, {high:.4g}], mean {evaluation.mean:.4g}"


def run_episode(env, rule, seed):
    observation, _ = env.reset(seed=seed)
    episode_return, has_ended = 0.0, False
    while not has_ended:
        observation, reward, has_ended, _, _ = env.step(rule(observation))
        episode_return += reward
    return episode_return


def tune_rules():
    for name, (rule, grid) in RULES.items():
        env = getattr(fields, name)()
        scores = {}
        for values in itertools.product(*grid.values()):
            policy = partial(rule, **dict(zip(grid, values, strict=True)))
            returns = [run_episode(env, policy, seed) for seed in range(1000, 1500)]
            scores[values] = zoo.risk.cvar(returns, 0.1)
        print(name, *grid, max(scores, key=scores.get), max(scores.values()), flush=True)


def measure_field(job):
    name, agent, seed = job
    task = zoo.Task(f"field_environments:{name}")
    policy = RULES[name][0] if agent == "rule" else train_policy(agent, task, {"seed": seed})[0]
    return describe_cvar(policy, task, EPISODES)


def measure_initial_rule(job):
    rule, seed = job
    task = INITIAL_RULES[rule]
    if seed is None:
        return describe_cvar(load_policy_like(rule), task, 10_000)
    policy, _, record = train_policy("ppo-cvar", task, {"seed": seed, "init": rule})
    return f"{describe_cvar(policy, task, 10_000)}, selected {record['selection']['selected']}"


def measure_robot(job):
    name, seed = job
    task = zoo.Task(name, action_noise=0.1)
    policy, _, record = train_policy("ppo-cvar", task, {"seed": seed})
    return f"{describe_cvar(policy, task, 200)}, {record['seconds']:.0f} s"


def report_jobs(measure, jobs):
    for job, description in map_on_processes(measure, jobs, "runs", Placement()):
        print(*job, description, flush=True)


def measure_long_run_cost(policy, lead_time, episodes=4000):
    """Return the mean cost of a period after the first `WARMUP_PERIODS`."""
    env = gymnasium.make("zoo/LostSales-v0", lead_time=lead_time).unwrapped
    rng = np.random.default_rng(0)
    states = np.tile(env.first_state, (episodes, 1))
    memory = policy.initial_memory(episodes)
    costs = []
    for period in range(200):
        observations = policy.encode(env.observe(states, period))
        orders = policy.decode(
            policy.choose(observations, None if policy.deterministic else rng, memory)
        )
        states, rewards = env.advance(states, period + 1, orders, rng.standard_normal(episodes))
        memory = policy.remember(memory, rewards)
        costs.append(-rewards.mean())
    return np.mean(costs[WARMUP_PERIODS:])


def report_lost_sales():
    for lead_time, optimum in OPTIMAL_COSTS.items():
        paths = sorted(STUDY_MODELS.glob(f"LostSales-{lead_time}/ppo-mean/*/policy.json"))
        costs = [measure_long_run_cost(zoo.load_policy(path.parent), lead_time) for path in paths]
        gaps = np.sort(100 * (np.array(costs) / optimum - 1)).round(2)
        print(f"lead time {lead_time}: median {np.median(gaps):.2f}% above the optimum, of {gaps}")


if __name__ == "__main__":
    field_jobs = [
        (name, agent, seed)
        for agent, seeds in {"ppo-cvar": SEEDS, "ppo": SEEDS, "rule": [None]}.items()
        for seed in seeds
        for name in RULES
    ]
    rule_jobs = list(itertools.product(INITIAL_RULES, [None, *SEEDS]))
    benchmarks = {
        "fields": partial(report_jobs, measure_field, field_jobs),
        "rules": partial(report_jobs, measure_initial_rule, rule_jobs),
        "robot": partial(report_jobs, measure_robot, [("Hopper-v5", s) for s in range(10, 15)]),
        "lost_sales": report_lost_sales,
        "tune": tune_rules,
    }
    for name in sys.argv[1:] or ["fields", "rules", "robot", "lost_sales"]:
        benchmarks[name]()
