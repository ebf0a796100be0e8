"""`zoo.compare`: several policies on the same episodes, optionally at several levels of one key."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.differences import COMPARED_METRICS, Difference
from zoo.evaluation.evaluate import attach_reevaluation, evaluate_policies
from zoo.evaluation.loading import check_spaces, load_policy_like, resolve_task
from zoo.evaluation.metric_table import align_columns, format_cells, format_legend
from zoo.evaluation.result import Evaluation, describe_supports
from zoo.policy.adapted import adapt_policy
from zoo.policy.base import Policy
from zoo.policy.trust import Trust
from zoo.simulation import code_analysis
from zoo.simulation.source import TaskLike, build_task
from zoo.simulation.task import Task

if TYPE_CHECKING:
    import pandas as pd

MAX_NAME_LENGTH = 24  # longer paths are shortened
VARY_EXAMPLE = '{"action_noise": [0, 0.1]}'


@dataclass(frozen=True)
class ComparisonLevel:
    """The evaluations of all policies at one level of the varied key.

    Attributes:
        level: The value of the key, or None if no key is varied.
        task: The environment with that value.
        evaluations: The result of each policy, by name. The first is the baseline.
    """

    level: Any
    task: Task
    evaluations: dict[str, Evaluation]

    @property
    def differences(self) -> list[Difference]:
        """The difference of each policy from the baseline, in each metric."""
        (baseline_name, baseline), *others = self.evaluations.items()
        return [
            Difference.from_evaluations(self.level, (name, baseline_name), metric, result, baseline)
            for name, result in others
            for metric in COMPARED_METRICS
            if metric in result.metric_names
        ]

    def format_cells(self) -> list[list[str]]:
        """Return a table of text: the headings, and a row for each policy."""
        return format_cells(self.evaluations)


@dataclass(frozen=True)
class Comparison:
    """The result of `zoo.compare`. `str()` formats its tables, differences and notes.

    Attributes:
        task: The environment, before `key` is varied.
        key: The varied key, or None.
        conditions: The evaluations at each level of `key`. There is one entry if `key` is None.
    """

    task: Task
    key: str | None
    conditions: list[ComparisonLevel]

    @property
    def differences(self) -> list[Difference]:
        """The difference of each policy from the first, at each level and in each metric."""
        return [difference for condition in self.conditions for difference in condition.differences]

    @property
    def notes(self) -> list[str]:
        """Sentences on how the episodes were run, and on what the metrics cannot show."""
        evaluations = self.conditions[0].evaluations
        baseline = next(iter(evaluations.values()))
        notes = [
            f"Every policy played the same {baseline.episodes:,} episodes of "
            f"{self._describe_task()}. {format_legend(baseline.gamma)}"
        ]
        greedy_names = [name for name, result in evaluations.items() if result.deterministic]
        if greedy_names:
            notes.append(f"Acting without sampling: {', '.join(greedy_names)}.")
        if baseline.failure_rule:
            notes.append(f"An episode fails by the rule {baseline.failure_rule}.")
        for condition in self.conditions:
            for name, result in condition.evaluations.items():
                label = f"{name} at {self.format_heading(condition)}" if self.key else name
                notes += [
                    f"{label}: {note}" if note == result.truncation_note else note
                    for note in result.episode_notes
                ]
        notes += describe_supports(
            [result for condition in self.conditions for result in condition.evaluations.values()]
        )
        return list(dict.fromkeys(notes))

    def _describe_task(self) -> str:
        """Return the environment's name, with the keywords that all levels share."""
        description = self.task.describe()
        keywords = description["keywords"] | {"action_noise": description.get("action_noise")}
        keywords.pop((self.key or "").removeprefix("env."), None)
        text = ", ".join(f"{key}={value}" for key, value in keywords.items() if value is not None)
        return f"{self.task.name} with {text}" if text else self.task.name

    def format_heading(self, condition: ComparisonLevel) -> str:
        """Return `KEY=LEVEL` for `condition`, or an empty string if no key is varied."""
        return f"{self.key}={condition.level}" if self.key else ""

    def summary(self) -> dict[str, Any]:
        """Return what `zoo compare --json` prints: `vary`, `results`, `differences` and `notes`."""
        results = [
            {"level": condition.level, "policy": name, **result.summary()}
            for condition in self.conditions
            for name, result in condition.evaluations.items()
        ]
        return {
            "vary": self.key,
            "results": results,
            "differences": [asdict(difference) for difference in self.differences],
            "notes": self.notes,
        }

    def table(self) -> pd.DataFrame:
        """Return a row for each level and policy, with the columns of `Evaluation.summary`."""
        import pandas as pd

        return pd.DataFrame(self.summary()["results"])

    def __str__(self) -> str:
        blocks = []
        for condition in self.conditions:
            rows = align_columns(condition.format_cells())
            blocks.append([self.format_heading(condition), *rows] if self.key else rows)
            blocks.append([difference.sentence for difference in condition.differences])
        return "\n\n".join("\n".join(lines) for lines in [*blocks, self.notes] if lines)


def compare(
    policies: Sequence[object] | Mapping[str, object],
    env: TaskLike | None = None,
    *,
    vary: Mapping[str, Sequence[object]] | None = None,
    action_noise: float | Sequence[float] | None = None,
    failure: str | None = None,
    return_range: Sequence[float | None] | None = None,
    cost_range: Sequence[float | None] | None = None,
    threads: int | None = None,
    trusted: Trust = False,
    **protocol: object,
) -> Comparison:
    """Evaluate policies on the same episodes, and compare each with the first.

    The arguments that are not listed here are those of `zoo.evaluate`.

    Args:
        policies: A list of anything that `zoo.evaluate` accepts, or a dict of those by name.
        env: The environment. By default, the one that the stored policies were trained on.
        vary: One key and its levels, such as {"action_noise": [0, 0.1]} or {"env.cost": [1, 2]}.

    Returns:
        Each policy's evaluation at each level, and its differences from the first policy.
    """
    config = EvaluationConfig.parse(protocol)
    loaded = {
        name: load_policy_like(policy, trusted=trusted)
        for name, policy in name_policies(policies).items()
    }
    task = find_common_task(loaded, env).with_changes({}, (), action_noise, failure)
    key, variants = vary_task(task.with_ranges(return_range, cost_range), vary)
    for _, variant in variants:
        for policy in loaded.values():
            check_spaces(adapt_policy(policy, variant), variant)
    conditions = []
    for level, variant in variants:
        # With the episode count resolved here, solved and sampled policies run the same episodes.
        resolved = config.resolve_defaults(variant)
        results = evaluate_policies(list(loaded.values()), variant, resolved, threads=threads)
        evaluations = {
            name: attach_reevaluation(result, policy, variant, config, threads, results)
            for (name, policy), result in zip(loaded.items(), results, strict=True)
        }
        conditions.append(ComparisonLevel(level, variant, evaluations))
    return Comparison(task, key, conditions)


def name_policies[T](policies: Sequence[T] | Mapping[str, T]) -> dict[str, T]:
    """Return `policies` as a dict with a distinct name for each."""
    if isinstance(policies, str) or not (isinstance(policies, Mapping | Sequence) and policies):
        raise InputError("policies must be a non-empty list, or a dict of policies by name")
    if isinstance(policies, Mapping):
        return {str(name): policy for name, policy in policies.items()}
    names = _shorten_paths([_get_policy_name(policy) for policy in policies])
    occurrences = Counter[str]()
    policies_by_name = {}
    for name, policy in zip(names, policies, strict=True):
        occurrences[name] += 1
        unique_name = name if names.count(name) == 1 else f"{name} #{occurrences[name]}"
        policies_by_name[unique_name] = policy
    return policies_by_name


def _shorten_paths(names: list[str]) -> list[str]:
    """Remove the leading directories that all paths among `names` share, if any path is long."""
    paths = {name: Path(name).parts for name in names if "/" in name and ":" not in name}
    if max(map(len, paths), default=0) <= MAX_NAME_LENGTH:
        return names
    directories_by_depth = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    common = takewhile(lambda directories: len(set(directories)) == 1, directories_by_depth)
    common_depth = len(list(common))
    return [str(Path(*paths[name][common_depth:])) if name in paths else name for name in names]


def _get_policy_name(policy: object) -> str:
    if isinstance(policy, Path | str):
        return str(policy)
    return code_analysis.get_import_path(policy).rpartition(":")[2].rpartition(".")[2].strip("<>")


def find_common_task(policies: Mapping[str, PolicyLike], env: TaskLike | None) -> Task:
    """Return the task of `env`, or else the one that all the stored policies were trained on."""
    stored = [
        policy
        for policy in policies.values()
        if isinstance(policy, Policy) and "task" in policy.origin
    ]
    if env is not None or not stored:
        return build_task(resolve_task(next(iter(policies.values())), env))
    first, *others = (policy.origin["task"] for policy in stored)
    for other in others:
        if any(first.get(key) != other.get(key) for key in ("env", "wrappers")):
            raise InputError(
                "the policies were trained on different environments or wrappers "
                f"({first['env']} and {other['env']}); choose one with env= (--env)"
            )
    return build_task(resolve_task(stored[0], None))


def vary_task(
    task: Task, vary: Mapping[str, Sequence[object]] | None
) -> tuple[str | None, list[tuple[Any, Task]]]:
    """Return the key of `vary`, and each of its levels with the variant of `task` at that level."""
    if not vary:
        return None, [(None, task)]
    if not isinstance(vary, Mapping) or len(vary) > 1:
        raise InputError(f"vary takes one key and its levels, such as {VARY_EXAMPLE}, not {vary!r}")
    ((key, values),) = vary.items()
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise InputError(f"give the levels of {key} as a list, not as {values!r}")
    levels: list[Any] = [
        value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values
    ]
    if any(levels.count(level) > 1 for level in levels):
        raise InputError(
            f"a level of {key} is given twice in {levels}; the decimal separator is a point"
        )
    if key == "action_noise":
        return key, [(level, task.with_changes({}, (), level or 0)) for level in levels]
    return key, [(level, task.with_changes({key.removeprefix("env."): level})) for level in levels]
