"""The schema of a study file."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from zoo.config.overrides import merge_layers
from zoo.datasets import is_dataset_name
from zoo.errors import build_unknown_error
from zoo.evaluation.config import MAX_EPISODES, EvaluationConfig
from zoo.reporting.claim import Claim
from zoo.settings import Fraction, Settings
from zoo.studies.fields import (
    MAX_RUNS,
    NONE_AS_EMPTY,
    KeyValues,
    Label,
    Section,
    Seeds,
    find_duplicate,
)
from zoo.training.tracked import get_task_label

FORMAT_VERSION = 1
LOGGING_POLICY = "logging-policy"  # The label and the policy of the row added for a dataset.
ESTIMATOR_NAMES = ("direct", "indirect")
MAX_CELLS = 2_000
MAX_CONDITIONS = 100
MAX_TRIALS = 10_000

Levels = Annotated[list[int | float], Field(min_length=2, max_length=MAX_CONDITIONS)]


class Recording(Settings):
    """The arguments of `zoo record`."""

    policy: str
    episodes: int = Field(ge=2, le=MAX_EPISODES)
    uniform: Fraction = 0.0
    noise: float = Field(0.0, ge=0)
    deterministic: bool | None = None
    max_steps: PositiveInt | None = None


class TaskEntry(Settings):
    """An item of a study's `tasks`.

    Attributes:
        env: An environment or a dataset.
        simulator: The environment that evaluates the policies, if `env` is a dataset.
        record: How to record a dataset of `env` for each seed, on which the agents then train.
        label: The task's name. The default is derived from `env`.
        settings: Run settings for every row on this task.
        evaluation: Task keys that apply in evaluation, and not in training.
        episodes: The number of evaluation episodes, in place of `protocol.episodes`.
    """

    env: str
    simulator: str | None = None
    record: Recording | None = None
    label: Label | None = None
    settings: KeyValues
    evaluation: KeyValues
    episodes: int | None = Field(None, ge=2, le=MAX_EPISODES)

    @model_validator(mode="before")
    @classmethod
    def _expand_id(cls, value: object) -> object:
        return {"env": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_datasets(self) -> Self:
        if self.simulator and (not is_dataset_name(self.env) or is_dataset_name(self.simulator)):
            raise ValueError("simulator must be an environment, and needs a log in env")
        if self.record and is_dataset_name(self.env):
            raise ValueError(f"record needs an environment, and {self.env} is a log")
        return self

    @property
    def name(self) -> str:
        return self.label or get_task_label(self.env)

    @property
    def is_offline(self) -> bool:
        """Whether the agents train on a dataset."""
        return self.record is not None or is_dataset_name(self.env)

    @property
    def has_simulator(self) -> bool:
        """Whether the agents train on a dataset and are evaluated on an environment."""
        return bool(self.simulator or self.record)


class PublishedMetrics(Settings):
    """The mean and the variance of the return that a paper reports."""

    mean: float
    variance: float


class Range(Settings):
    """A search space from `low` to `high`, on a logarithmic scale if `log` is true."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


SearchSpace = Annotated[
    Annotated[Range, Tag("range")] | Annotated[list[Any], Field(min_length=1), Tag("choices")],
    Discriminator(lambda value: "choices" if isinstance(value, list) else "range"),
]


class Tuning(Settings):
    """The budget that `zoo tune` gives to each task and row.

    Attributes:
        trials: The number of trials.
        parallel: The number of trials that are proposed together.
        seeds: The training seeds of each trial.
        episodes: The number of episodes that score each policy.
        settings: Run settings that apply only during tuning.
    """

    trials: int = Field(24, ge=1, le=MAX_TRIALS)
    parallel: PositiveInt = 8
    seeds: Seeds = [1000, 1001]  # noqa: RUF012
    episodes: int = Field(100, ge=2)
    settings: KeyValues


class Row(Settings):
    """A value of a study's `rows`: an agent with its settings, or a fixed policy.

    Attributes:
        agent: The agent to train.
        policy: A fixed policy, which is evaluated and never trained.
        only: The names of the row's tasks. The default is all tasks.
        seeds: How many of the study's seeds the row uses. The default is all seeds.
        settings: Run settings on every task.
        tasks: Further run settings, by task name.
        search: The search space of each setting that `zoo tune` optimizes.
        search_by_task: Further search spaces, by task name.
        sweep: One setting with its values, each of which is trained separately.
        objective: The risk measure that selects the champion.
        paper: The published metrics, by task name.
    """

    agent: str | None = None
    policy: str | None = None
    only: list[str] = []  # noqa: RUF012
    seeds: PositiveInt | None = None
    settings: KeyValues
    tasks: dict[str, Section] = {}  # noqa: RUF012
    search: dict[str, SearchSpace] = {}  # noqa: RUF012
    search_by_task: dict[str, dict[str, SearchSpace]] = {}  # noqa: RUF012
    sweep: dict[str, Annotated[list[float], Field(min_length=1)]] = Field({}, max_length=1)
    objective: str | None = None
    paper: dict[str, PublishedMetrics] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _check_agent_or_policy(self) -> Self:
        is_fixed = self.policy is not None or any("policy" in keys for keys in self.tasks.values())
        if is_fixed == (self.agent is not None):
            raise ValueError("give either an agent to train, or a fixed policy")
        if is_fixed and (self.sweep or self.search or self.search_by_task):
            raise ValueError("a fixed policy trains nothing, so it takes no sweep or search")
        for key, values in self.sweep.items():
            if duplicate := find_duplicate(f"{value:g}" for value in values):
                raise ValueError(f"the sweep of {key} has {duplicate} twice, to six digits")
        return self

    @property
    def swept_settings(self) -> list[dict[str, float]]:
        """The setting at each point of the sweep, or one empty mapping if there is no sweep."""
        return [{key: value} for key, values in self.sweep.items() for value in values] or [{}]

    def get_search_space(self, task: str) -> dict[str, SearchSpace]:
        return self.search | self.search_by_task.get(task, {})


class Study(Settings):
    """The keys that both kinds of study have.

    Attributes:
        format: The version of the file format.
        title: The heading in the report.
        description: The text under that heading.
        order: The study's sort key in the pipeline and in the report.
        seeds: A list of seeds, a count, or `{first: N, count: M}`.
        inputs: Files and directories that the results depend on.
        budgets: Overrides of the other keys, by the budget's name.
        claims: The hypotheses that the report tests.
    """

    format: int = FORMAT_VERSION
    title: str = ""
    description: str = ""
    order: int = 100
    seeds: Seeds
    inputs: list[str] = []  # noqa: RUF012
    budgets: dict[Label, Section] = {}  # noqa: RUF012
    claims: list[Claim] = []  # noqa: RUF012

    def _check_claims(
        self, rows: Collection[str], columns: Collection[str], conditions: Collection[str]
    ) -> None:
        for claim in self.claims:
            if claim.condition and claim.condition not in conditions:
                raise build_unknown_error("condition in a claim", claim.condition, conditions)
            for row in {claim.lower, claim.higher} - set(rows):
                raise build_unknown_error("row in a claim", row, rows)
            if claim.of not in columns:
                raise build_unknown_error("column in a claim", claim.of, columns)


class AgentStudy(Study):
    """A study that trains and evaluates each row on each task.

    Attributes:
        tasks: The environments and datasets.
        rows: The agents and fixed policies, by label.
        baseline: The row that the others are compared with. The default is the first.
        settings: Run settings for every task and row.
        protocol: How the policies are evaluated.
        validation_episodes: The episodes that select champions. The default is the evaluation's.
        validation_condition: The condition under which champions and tuned settings are selected.
        confirmation_episodes: The number of new episodes on which each champion is evaluated.
        conditions: The task keys of each additional evaluation, by label.
        vary: One task key, with the levels at which the policies are evaluated.
        vary_episodes: The number of episodes for each seed and level.
        tuning: The budget of `zoo tune`.
    """

    kind: Literal["agents"] = "agents"
    tasks: list[TaskEntry] = Field(min_length=1)
    rows: dict[Label, Row] = Field(min_length=1)
    baseline: str | None = None
    settings: KeyValues
    protocol: EvaluationConfig = EvaluationConfig()
    validation_episodes: int | None = Field(None, ge=2)
    validation_condition: str = ""
    confirmation_episodes: int | None = Field(None, ge=2, le=MAX_EPISODES)
    conditions: dict[Label, Section] = Field({}, max_length=MAX_CONDITIONS)
    vary: dict[str, Levels] = Field({}, max_length=1)
    vary_episodes: int | None = Field(None, ge=2, le=MAX_EPISODES)
    tuning: Tuning = Tuning.model_validate({})

    @field_validator("rows")
    @classmethod
    def _add_logging_policy(cls, rows: dict[str, Row], info: ValidationInfo) -> dict[str, Row]:
        """Add its row. If every task is a dataset it comes first, as the default baseline."""
        tasks = info.data.get("tasks", ())
        offline_tasks = [task.name for task in tasks if task.is_offline]
        if not offline_tasks:
            return rows
        if LOGGING_POLICY in rows:
            raise ValueError(f"the row {LOGGING_POLICY} is added for every log; rename yours")
        new_row = {LOGGING_POLICY: Row.parse({"policy": LOGGING_POLICY, "only": offline_tasks})}
        return new_row | rows if len(offline_tasks) == len(tasks) else rows | new_row

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [task.name for task in self.tasks]
        if find_duplicate(names):
            raise ValueError("two tasks have the same name; give each a label")
        if duplicate := find_duplicate(self.rows):
            raise ValueError(f"two rows differ only in the capitals of '{duplicate}'; rename one")
        if "plain" in self.conditions:
            raise ValueError("the name 'plain' stands for the task without a condition")
        if self.validation_condition not in ("", *self.conditions):
            raise build_unknown_error(
                "validation_condition", self.validation_condition, self.conditions
            )
        if self.vary and any(row.sweep for row in self.rows.values()):
            raise ValueError("a study can sweep a setting or vary the task, but not both")
        if self.baseline is not None and self.baseline not in self.rows:
            raise build_unknown_error("baseline row", self.baseline, self.rows)
        if self.get_tasks(self.baseline_row) != self.tasks:
            raise ValueError(f"the baseline row {self.baseline_row} must be for every task")
        for key in "paper", "tasks", "search_by_task", "only":
            referenced = {task for row in self.rows.values() for task in getattr(row, key)}
            for task in referenced - set(names):
                raise build_unknown_error(f"task under {key}:", task, names)
        self._check_claims(
            [label for label, row in self.rows.items() if not row.sweep],
            ("mean", "variance", "cvar", "terminated", "failure", "cost"),
            self.conditions,
        )
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        cell_count = len(self.tasks) * sum(len(row.swept_settings) for row in self.rows.values())
        if cell_count > MAX_CELLS:
            raise ValueError(
                f"tasks, rows and sweeps give {cell_count:,} combinations; "
                f"the limit is {MAX_CELLS:,}"
            )
        trial_count = len(self.tasks) * len(self.tuned_rows) * self.tuning.trials
        run_count = max(cell_count * len(self.seeds), trial_count * len(self.tuning.seeds))
        if run_count > MAX_RUNS:
            raise ValueError(f"the study has {run_count:,} runs; the limit is {MAX_RUNS:,}")
        return self

    @model_validator(mode="after")
    def _check_tuning(self) -> Self:
        if self.tuned_rows and set(self.seeds) & set(self.tuning.seeds):
            raise ValueError("tuning.seeds must differ from the reported seeds")
        for label in self.tuned_rows:
            if self.rows[label].sweep:
                raise ValueError(f"row {label} has a sweep and a search; keep one")
        return self

    @property
    def tuned_rows(self) -> list[str]:
        """The labels of the rows that have a search space."""
        return [
            label
            for label, row in self.rows.items()
            if any(row.get_search_space(task.name) for task in self.get_tasks(label))
        ]

    def get_settings(self, task: TaskEntry, label: str) -> dict[str, Any]:
        row = self.rows[label]
        return merge_layers(
            self.settings, task.settings, row.settings, row.tasks.get(task.name, {})
        )

    def get_seeds(self, label: str) -> list[int]:
        return self.seeds[: self.rows[label].seeds]

    def get_task_entry(self, name: str) -> TaskEntry:
        return next(task for task in self.tasks if task.name == name)

    def get_tasks(self, label: str) -> list[TaskEntry]:
        only = self.rows[label].only
        return [task for task in self.tasks if not only or task.name in only]

    def get_evaluation_configs(self, name: str) -> tuple[EvaluationConfig, EvaluationConfig]:
        """Return the configurations of a task's evaluation and of its validation."""
        episodes = self.get_task_entry(name).episodes or self.protocol.episodes
        return (
            self.protocol.model_copy(update={"episodes": episodes}),
            self.protocol.model_copy(update={"episodes": self.validation_episodes or episodes}),
        )

    @property
    def baseline_row(self) -> str:
        return self.baseline or next(iter(self.rows))


class EstimatorCondition(Settings):
    """A condition under which the variance estimators are compared.

    Attributes:
        values: Whether the action values are exact or learned.
        value_noise: The standard deviation of a fixed error in each action value.
        trace: The decay of the eligibility trace.
        behaviour_epsilon: The fraction of uniform actions that the behavior policy adds.
    """

    values: Literal["exact", "learned"] = "exact"
    value_noise: float = Field(0.0, ge=0)
    trace: Fraction = 0.0
    behaviour_epsilon: Fraction = 0.0


class EstimatorStudy(Study):
    """A study of the direct and the indirect estimator of a fixed policy's variance.

    Attributes:
        env: A finite environment.
        policy_epsilon: The fraction of uniform actions that is mixed into the optimal policy.
        episodes: The number of episodes for each seed.
        tuning_seeds: The seeds that select each estimator's step size.
        step_sizes: The candidate step sizes.
        value_step: The step size of learned action values.
        conditions: The conditions, by label.
    """

    kind: Literal["estimators"]
    env: str
    policy_epsilon: Fraction
    episodes: int = Field(ge=1, le=100_000_000)
    tuning_seeds: Seeds
    step_sizes: list[PositiveFloat] = Field(min_length=1)
    value_step: PositiveFloat
    conditions: dict[Label, Annotated[EstimatorCondition, NONE_AS_EMPTY]] = Field(
        min_length=1, max_length=MAX_CONDITIONS
    )

    @model_validator(mode="after")
    def _check_seeds(self) -> Self:
        if set(self.seeds) & set(self.tuning_seeds):
            raise ValueError("tuning_seeds must differ from the reported seeds")
        self._check_claims(ESTIMATOR_NAMES, ("error", "negative"), self.conditions)
        return self
