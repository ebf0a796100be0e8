"""Short, seeded computations whose outputs change whenever a stored result would.

There is a case for each row of the bundled studies on each of its environments, for each bundled
environment, and for each stage of a study that has a behavior version.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import gymnasium
import numpy as np
import pandas as pd
import yaml
from helpers import ROOT, fit_spec

import zoo
from zoo.config.overrides import flatten_tree
from zoo.data.settings import DifferentiableSettings, EpisodeSettings, LogSettings, ReplaySettings
from zoo.envs import BUNDLED_ENVS
from zoo.evaluation.config import EvaluationConfig
from zoo.studies import estimators
from zoo.studies.executor import Placement
from zoo.studies.plan import Plan
from zoo.studies.recording import record_datasets
from zoo.studies.schema import EstimatorStudy
from zoo.studies.scoring import evaluate_policy, summarize_result

ROLLOUT_COUNT = 8  # enough for every schedule, which is in fractions of the budget, to run
MAX_EPISODE_STEPS = 24  # on MuJoCo, so that episodes are truncated
RECORDED_EPISODES = 60
SCRATCH = TemporaryDirectory()
RULES = {
    "zoo/Hedging-v0": ["no_hedge", "delta_hedge", "whalley_wilmott"],
    "zoo/Inventory-v0": ["base_stock", "lean_base_stock"],
    "zoo/LostSales-v0": ["capped_base_stock"],
    "zoo/Execution-v0": ["even_schedule"],
}


@dataclass(frozen=True)
class Case:
    components: list[str]  # whose behavior versions cover the outputs
    compute_outputs: Callable[[], dict[str, np.ndarray]]
    settings: dict = field(default_factory=dict)


def shorten_spec(spec):
    """Return the run with a budget of a few small rollouts."""
    agent, task = {}, spec.task
    if isinstance(spec.data, EpisodeSettings):
        budget, data = 8, {"blocks": 2, "curve_episodes": 0}
    elif isinstance(spec.data, DifferentiableSettings):
        budget, data = 12 * 32, {"num_envs": 32}
    elif isinstance(spec.data, LogSettings):
        budget, data, agent = 12, {}, {"batch_size": 32}
    else:
        budget, data = ROLLOUT_COUNT * 64, {"num_envs": 4, "rollout_steps": 16}
        agent = {"batch_size": 32}
    if isinstance(spec.data, ReplaySettings):
        data |= {"steps_per_update": 32, "warmup_steps": 128, "buffer_size": 256}
    if getattr(spec.agent, "epochs", 0) > 3:
        agent["epochs"] = 3
    if getattr(spec.agent, "episode_steps", None):
        agent["episode_steps"] = MAX_EPISODE_STEPS // 2
    if task.name.endswith("-v5"):
        task = task.with_changes({"max_episode_steps": MAX_EPISODE_STEPS})
    return replace(
        spec,
        task=task,
        budget=budget,
        agent=spec.agent.model_copy(update=agent),
        data=spec.data.model_copy(update=data),
    )


def compute_weights(spec):
    agent = fit_spec(spec)
    limits = flatten_tree(agent.findings)
    limits.pop("selection.selected", None)  # the weights show it
    return agent.policy.tensors() | {name: np.array(value) for name, value in limits.items()}


def compute_metrics(spec, task):
    return list_metrics(
        evaluate_policy(fit_spec(spec).policy, task, EvaluationConfig(episodes=20, alpha=0.5))
    )


def compute_estimate():
    path = Path(mkdtemp(dir=SCRATCH.name), "episodes.parquet")
    zoo.record("optimal", "zoo/TwoFlips-v0", episodes=400, uniform=0.8, out=path)
    return list_metrics(zoo.evaluate(lambda observation: 1, log=path, alpha=0.5))


class LateCost(gymnasium.Env):
    """Reports a cost only after eight equal actions, which random actions rarely reach."""

    observation_space = action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        info = {"cost": 1.0} if self.actions[-8:] == [3] * 8 else {}
        return 0, self.np_random.random(), len(self.actions) == 10, False, info


def compute_user_metrics():
    return list_metrics(zoo.evaluate(lambda observation: 3, LateCost, episodes=20, alpha=0.5))


def list_metrics(result):
    summary = summarize_result(result).items()
    metrics = {
        name: np.array(value, float) for name, value in summary if not isinstance(value, str)
    }
    return metrics | {"returns": result.returns}


def compute_transitions(env_id):
    env, rows = gymnasium.make(env_id), []
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    observations = [observation]
    for _ in range(3000):
        observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
        rows.append([reward, terminated, truncated, info.get("cost", -1)])
        if terminated or truncated:
            observation, _ = env.reset()
        observations.append(observation)
    outputs = dict(
        zip(["reward", "terminated", "truncated", "cost"], np.array(rows).T, strict=True)
    )
    outputs["observation"] = np.array(observations)
    outputs["constants"] = np.array([env.spec.max_episode_steps or 0, env.unwrapped.gamma])
    if zoo.Task(env_id).table is not None:  # random steps may miss a rare outcome
        solution = zoo.solve(env_id)
        outputs["optimum"] = np.array([solution.mean, solution.variance])
    for name in RULES.get(env_id, ()):
        rule = zoo.plugins.resolve_import_path(f"{type(env.unwrapped).__module__}:{name}")
        outputs[name] = rule(outputs["observation"])
    return outputs


def compute_dataset(task):
    return task.log.steps | {"starts": task.log.starts, "terminated": task.log.terminated}


def compute_estimator_errors(study):
    short_study = study.model_copy(update={"episodes": 20, "seeds": [0], "tuning_seeds": [1000]})
    estimators.measure_errors(short_study, Path(SCRATCH.name))
    curve = pd.read_csv(Path(SCRATCH.name, "curve.csv"))
    return {name: curve[name].to_numpy() for name in ("step_size", "error", "negative")}


def load_plan(path):
    """Load a bundled study with one seed, and record its datasets at a small size."""
    entries = yaml.safe_load(path.read_text()).get("tasks", ())
    recorded = [entry for entry in entries if "record" in entry]
    for entry in recorded:
        entry["record"] = entry["record"] | {"episodes": RECORDED_EPISODES}
    overrides = {"seeds": [0]} | ({"tasks": entries} if recorded else {})
    plan = Plan.load(path, root=Path(SCRATCH.name), overrides=overrides)
    record_datasets(plan, Placement(1))
    return plan


def list_environments(task):
    return [task.name] if task.name.startswith("zoo/") else []


def describe_settings(spec):
    """Return the settings as flat JSON, without those that have their class's default."""
    sections = {"agent": spec.agent, "data": spec.data}
    return flatten_tree(
        {
            key: value.model_dump(mode="json", exclude_defaults=True)
            for key, value in sections.items()
        }
    )


@cache
def build_cases():
    """Return the cases by name."""
    env_ids = [f"zoo/{name}-v0" for name in BUNDLED_ENVS]
    cases = {f"step {name}": Case([name], partial(compute_transitions, name)) for name in env_ids}
    cases["estimate"] = Case(["estimation", "recording", "zoo/TwoFlips-v0"], compute_estimate)
    cases["evaluate LateCost"] = Case(["evaluation", "user-environments"], compute_user_metrics)
    for path in sorted((ROOT / "pipelines").glob("*.yaml")):
        plan = load_plan(path)
        if isinstance(plan.study, EstimatorStudy):
            components = ["estimators", plan.study.env]
            cases["estimators"] = Case(components, partial(compute_estimator_errors, plan.study))
        for cell in plan.cells:  # of a sweep, the last point remains
            spec, environments = shorten_spec(cell.spec), list_environments(cell.env)
            components = [spec.agent_class.split(".")[2], *environments]
            if cell.dataset_directory:
                dataset = partial(compute_dataset, spec.task)
                cases[f"record {cell.task}"] = Case(["recording", *environments], dataset)
                components.append("recording")
            settings = describe_settings(spec)
            cases[f"train {plan.name} {cell.task} {cell.row}"] = Case(
                components, partial(compute_weights, spec), settings
            )
            for condition, task in plan.build_condition_tasks(cell).items():
                if task.name.endswith("-v5"):
                    task = task.with_changes({"max_episode_steps": MAX_EPISODE_STEPS})
                name = f"evaluate {components[0]} {task.name} {condition}".strip()
                metrics = partial(compute_metrics, spec, task)
                cases.setdefault(name, Case([*components, "evaluation"], metrics, settings))
    return cases


def summarize_array(array):
    """Return the root mean square and two fixed random projections, which keep that scale."""
    values = np.nan_to_num(np.asarray(array, float).ravel(), nan=-7, posinf=1e6, neginf=-1e6)
    if values.size <= 3:
        return values.tolist()
    signs = np.random.default_rng(0).choice([-1, 1], (2, values.size))
    return [float(np.sqrt(np.mean(values**2))), *(signs @ values / values.size**0.5).tolist()]


def summarize_outputs(case):
    return {name: summarize_array(array) for name, array in case.compute_outputs().items()}
