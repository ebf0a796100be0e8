"""A study file resolved for one budget: all its runs, and the paths of their results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from zoo import files, risk
from zoo.config.overrides import error_context, flatten_tree, merge_layers, read_yaml
from zoo.config.task_keys import TaskKeys
from zoo.datasets import MINARI_PREFIX, is_dataset_name
from zoo.errors import InputError, build_unknown_error
from zoo.provenance import fingerprint
from zoo.simulation.source import DataSource, build_source, build_task
from zoo.studies.cells import Baseline, Cell, SweepPoint, get_constraints, get_dataset_path
from zoo.studies.fields import check_label
from zoo.studies.schema import FORMAT_VERSION, LOGGING_POLICY, AgentStudy, EstimatorStudy, TaskEntry
from zoo.training.resolve import RunKeys, resolve_run
from zoo.training.spec import RunSpec

DEFAULT_BUDGET = "default"
BACKUP_DIRECTORY = Path(".staging", ".from-0.2.0")
ESTIMATOR_ROW = "estimates"  # The only row of a study of estimators.


@dataclass(frozen=True)
class Plan:
    """A parsed study file with one budget applied.

    Attributes:
        file: The study file.
        study: Its content, after the budget and any overrides.
        budget: The budget's name.
        root: The directory under which all results are written.
        run_overrides: Run settings from the budget and the command line, which take precedence.
    """

    file: Path
    study: AgentStudy | EstimatorStudy
    budget: str
    root: Path
    run_overrides: Mapping[str, object]

    @classmethod
    def load(
        cls,
        file: Path,
        budget: str = DEFAULT_BUDGET,
        root: Path | None = None,
        overrides: Mapping[str, object] | None = None,
    ) -> Plan:
        """Parse a study file.

        Args:
            file: The YAML file, whose stem names the study.
            budget: "default", or a name under the file's `budgets`.
            root: The directory for results. The default depends on `budget`.
            overrides: Keys of the study or of a run, which replace the file's and the budget's.
        """
        content = read_yaml(file)
        overrides = dict(overrides or {})
        with error_context(file):
            try:
                check_label(file.stem)
            except ValueError as error:
                raise InputError(str(error)) from None
            if isinstance(version := content.get("format"), int):
                files.check_format_version("the file", version, FORMAT_VERSION)
            study_class = EstimatorStudy if content.get("kind") == "estimators" else AgentStudy
            budgets = {DEFAULT_BUDGET: {}, **study_class.parse(content).budgets}
            if budget not in budgets:
                raise build_unknown_error("budget", budget, budgets)
            run_keys = RunKeys.model_fields.keys() - study_class.model_fields.keys()
            settings = {key: overrides.pop(key) for key in list(overrides) if key in run_keys}
            changes = merge_layers(
                budgets[budget], overrides, {"settings": settings} if settings else {}
            )
            has_runs = study_class is AgentStudy
            run_overrides = (changes.pop("settings", None) or {}) if has_runs else {}
            if not isinstance(run_overrides, dict):
                raise InputError(f"settings: expected keys and values, not {run_overrides!r}")
            study = study_class.parse(merge_layers(content, changes))
        if root is None:
            root = get_budget_root(budget)
        return cls(file, study, budget, root, run_overrides)

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def models(self) -> Path:
        return self.root / "models" / self.name

    @property
    def evaluation(self) -> Path:
        return self.root / "evaluations" / self.name

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def figure_directory(self) -> Path:
        return self.reports / "figures" / self.name

    @property
    def staging(self) -> Path:
        return self.root / ".staging" / self.name

    @property
    def backup_directory(self) -> Path:
        """The directory to which the files of release 0.2.0 are moved when they are replaced."""
        return self.root / BACKUP_DIRECTORY

    @property
    def rows(self) -> list[str]:
        """The labels of the rows that are trained."""
        if isinstance(self.study, EstimatorStudy):
            return [ESTIMATOR_ROW]
        return [label for label, row in self.study.rows.items() if row.agent]

    @property
    def all_rows(self) -> list[str]:
        """The labels under `rows` in the study file, including those of fixed policies."""
        return list(self.study.rows) if isinstance(self.study, AgentStudy) else []

    def is_project_policy(self, reference: str) -> bool:
        """Return whether `reference` is a policy that a study under the same root writes."""
        return Path(reference).is_relative_to(self.models.parent)

    def list_row_paths(self, row: str) -> list[Path]:
        """Return the directories that training `row` writes, relative to `models`."""
        if isinstance(self.study, EstimatorStudy):
            return [Path(ESTIMATOR_ROW)]
        return [Path(task.name, row) for task in self.study.get_tasks(row)]

    def get_seeds(self, row: str) -> list[int]:
        return self.study.get_seeds(row) if isinstance(self.study, AgentStudy) else self.study.seeds

    def get_entries(self, row: str) -> list[TaskEntry]:
        return self.study.get_tasks(row) if isinstance(self.study, AgentStudy) else []

    def get_task_seeds(self, entry: TaskEntry) -> list[int]:
        """Return the seeds with which at least one row trains on a task."""
        row_seeds = (self.get_seeds(row) for row in self.rows if entry in self.get_entries(row))
        return max(row_seeds, key=len, default=self.study.seeds)

    @property
    def recorded_tasks(self) -> list[tuple[TaskEntry, Path]]:
        """Each task whose datasets the study records, with their directory."""
        entries = self.study.tasks if isinstance(self.study, AgentStudy) else ()
        return [(entry, path) for entry in entries if (path := self._get_dataset_directory(entry))]

    def _get_dataset_directory(self, entry: TaskEntry) -> Path | None:
        return self.root / "recorded" / self.name / entry.name if entry.record else None

    def list_dataset_files(self, row: str) -> list[Path]:
        """Return the user's dataset files that `row` trains or is evaluated on."""
        names = (entry.env for entry in self.get_entries(row) if is_dataset_name(entry.env))
        return [Path(name).expanduser() for name in names if not name.startswith(MINARI_PREFIX)]

    def merge_settings(self, entry: TaskEntry, row: str | None = None) -> dict[str, Any]:
        """Return the settings of `row` on a task, or without `row` those that all rows share."""
        assert isinstance(self.study, AgentStudy)
        if row:
            return merge_layers(self.study.get_settings(entry, row), self.run_overrides)
        return merge_layers(self.study.settings, entry.settings, self.run_overrides)

    def list_named_policies(self, row: str) -> list[str]:
        """Return the policies that `row` evaluates, is initialized from or explores with."""
        if not isinstance(self.study, AgentStudy):
            return []
        references = [self.study.rows[row].policy]
        for entry in self.get_entries(row):
            settings = flatten_tree(self.merge_settings(entry, row))
            references += map(settings.get, ("policy", "init", "agent.behaviour"))
        return list(dict.fromkeys(name for name in references if isinstance(name, str)))

    @cached_property
    def inputs(self) -> list[str]:
        """The study's `inputs`, as names of sources."""
        paths = [Path(text).expanduser() for text in self.study.inputs]
        output_directories = self.models.resolve(), Path().resolve()
        for path in paths:
            if not path.exists():
                raise InputError(f"{self.file}: inputs: there is no file or directory {path}")
            if any(output.is_relative_to(path.resolve()) for output in output_directories):
                raise InputError(f"{self.file}: inputs: {path} contains the study's own results")
        return [fingerprint.get_source_name(path) for path in paths]

    @cached_property
    def _task_cache(self) -> dict[str, DataSource]:
        return {}

    def _intern_task(self, task: DataSource) -> DataSource:
        """Return one object for equal tasks, so that they share checks, tables and loaded data."""
        key = repr(task if task.is_dataset else task.describe())
        return self._task_cache.setdefault(key, task)

    def build_evaluation_task(self, entry: TaskEntry, settings: Mapping[str, object]) -> DataSource:
        """Return the environment, or a dataset's simulator, or else the dataset itself."""
        task_keys = {key: value for key, value in settings.items() if key in TaskKeys.model_fields}
        if entry.has_simulator:
            task_keys.pop("log", None)
        task = TaskKeys.parse(task_keys).apply_to(build_source(entry.simulator or entry.env))
        return self._intern_task(task)

    def _build_training_task(self, entry: TaskEntry, settings: Mapping[str, object]) -> DataSource:
        """Return what agents train on. The first seed's recorded dataset represents all."""
        if not entry.has_simulator:
            return self.build_evaluation_task(entry, settings)
        name = entry.env
        if directory := self._get_dataset_directory(entry):
            name = get_dataset_path(directory, self.study.seeds[0]).as_posix()
        dataset = TaskKeys.parse({"log": settings.get("log")}).apply_to(build_source(name))
        return self._intern_task(dataset)

    def resolve_spec(self, entry: TaskEntry, agent: str, settings: Mapping[str, object]) -> RunSpec:
        run_settings = {key: settings[key] for key in settings if key not in TaskKeys.model_fields}
        return resolve_run(agent, self._build_training_task(entry, settings), run_settings)

    def _get_objective(self, study: AgentStudy, label: str, spec: RunSpec) -> str:
        """Return the row's `objective`, or else the agent's.

        Without either, it is the mean for the baseline row and constrained agents, and else CVaR.
        """
        if row_objective := study.rows[label].objective:
            risk.parse(row_objective)
            return row_objective
        is_risk_neutral = label == study.baseline_row or get_constraints(spec)
        default = "mean" if is_risk_neutral else f"cvar:{study.protocol.alpha}"
        return spec.describe()["agent"].get("objective") or default

    def _build_cell(
        self, study: AgentStudy, entry: TaskEntry, label: str, swept_setting: dict[str, float]
    ) -> Cell:
        with error_context(f"{self.file}, row {label}"):
            settings = merge_layers(self.merge_settings(entry, label), swept_setting)
            if "seed" in settings:
                raise InputError("seed: a study lists its seeds under seeds")
            spec = self.resolve_spec(entry, str(study.rows[label].agent), settings)
            env = self.build_evaluation_task(entry, settings)
            objective = self._get_objective(study, label, spec)
            if spec.distributed:
                raise InputError("a study gives each seed one device; see --gpus")
        points = (SweepPoint(key.rpartition(".")[2], value) for key, value in swept_setting.items())
        seeds = study.get_seeds(label)
        directory = self._get_dataset_directory(entry)
        return Cell(entry.name, label, next(points, None), spec, objective, env, seeds, directory)

    @cached_property
    def cells(self) -> list[Cell]:
        """The trained cells, in the order of tasks, rows and sweep points."""
        study = self.study
        if isinstance(study, EstimatorStudy):
            return []
        return [
            self._build_cell(study, entry, label, swept_setting)
            for entry, label in product(study.tasks, self.rows)
            if entry in study.get_tasks(label)
            for swept_setting in study.rows[label].swept_settings
        ]

    def get_cells(self, row: str) -> list[Cell]:
        if row not in self.rows:
            raise build_unknown_error(f"row of {self.file}:", row, self.rows)
        return [cell for cell in self.cells if cell.row == row]

    def _build_baseline(self, study: AgentStudy, entry: TaskEntry, label: str) -> Baseline:
        row = study.rows[label]
        objective = row.objective or "mean"
        is_logging_policy = entry.is_offline and label == LOGGING_POLICY
        with error_context(f"{self.file}, row {label}"):
            row_settings = merge_layers(row.settings, row.tasks.get(entry.name, {}))
            policy = row_settings.pop("policy", row.policy)
            if not isinstance(policy, str):
                raise InputError(f"it has no policy for the task {entry.name}")
            TaskKeys.parse(row_settings, "settings")
            risk.parse(objective)
            settings = self.merge_settings(entry, label)
            if is_logging_policy:
                task = self._build_training_task(entry, settings)
            else:
                task = self.build_evaluation_task(entry, settings)
        seeds = self.get_task_seeds(entry) if is_logging_policy else study.get_seeds(label)
        if task.is_dataset and not entry.record:  # Every seed would give the same episodes.
            seeds = seeds[:1]
        directory = self._get_dataset_directory(entry)
        return Baseline(entry.name, label, policy, task, objective, seeds, directory)

    @cached_property
    def baselines(self) -> list[Baseline]:
        """The fixed policies, in the order of tasks and rows."""
        study = self.study
        if isinstance(study, EstimatorStudy):
            return []
        return [
            self._build_baseline(study, entry, label)
            for entry, (label, row) in product(study.tasks, study.rows.items())
            if not row.agent and entry in study.get_tasks(label)
        ]

    @property
    def all_cells(self) -> list[Cell | Baseline]:
        return [*self.cells, *self.baselines]

    def _apply_task_keys(self, task: DataSource, task_keys: Mapping[str, object]) -> DataSource:
        task = self._intern_task(TaskKeys.parse(merge_layers(task_keys)).apply_to(task))
        task.action_space  # noqa: B018  This builds the environment, so a bad keyword raises now.
        return task

    def build_condition_tasks(self, cell: Cell | Baseline) -> dict[str, DataSource]:
        """Return the task that `cell` is evaluated on under each condition. "" is unmodified."""
        assert isinstance(self.study, AgentStudy)
        entry = self.study.get_task_entry(cell.task)
        if cell.env.is_dataset and entry.has_simulator:  # These are the logging policy's episodes.
            return {"": cell.env}
        with error_context(f"{self.file}, evaluation of {cell.task}"):
            task = self._apply_task_keys(cell.env, entry.evaluation)
        tasks = {"": task}
        if not task.is_dataset:
            for label, task_keys in self.study.conditions.items():
                with error_context(f"{self.file}, condition {label}"):
                    tasks[label] = self._apply_task_keys(task, task_keys)
        return tasks

    def get_validation_task(self, cell: Cell | Baseline) -> DataSource:
        """Return the task on which a row's champion and its tuned settings are selected."""
        assert isinstance(self.study, AgentStudy)
        tasks = self.build_condition_tasks(cell)
        return tasks.get(self.study.validation_condition, tasks[""])

    def build_varied_tasks(self, cell: Cell | Baseline) -> dict[tuple[str, float], DataSource]:
        """Return the task of `cell` for each (key, level) under the study's `vary`."""
        assert isinstance(self.study, AgentStudy)
        if not self.study.vary or cell.env.is_dataset:
            return {}
        from zoo.evaluation.compare import vary_task

        with error_context(f"{self.file}, vary"):
            key, levels = vary_task(
                build_task(self.build_condition_tasks(cell)[""]), self.study.vary
            )
            tasks = {(str(key), level): self._intern_task(task) for level, task in levels}
            for task in tasks.values():
                task.action_space  # noqa: B018  A bad level raises now.
        return tasks


def get_budget_root(budget: str) -> Path:
    """Return a budget's result directory. Only the default budget writes the tracked results."""
    return Path() if budget == DEFAULT_BUDGET else Path("budgets", budget)
