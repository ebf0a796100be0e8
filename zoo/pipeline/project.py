"""The project in the working directory: params.yaml and the studies in pipelines/."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from zoo import files
from zoo.config.overrides import error_context, read_yaml
from zoo.errors import InputError, build_unknown_error
from zoo.settings import Settings
from zoo.studies.fields import Label, Section, find_duplicate
from zoo.studies.plan import DEFAULT_BUDGET, Plan, get_budget_root

PARAMS_FILE = Path("params.yaml")
STUDY_DIRECTORY = Path("pipelines")
DVC_FILE = Path("dvc.yaml")
FINGERPRINT_DIRECTORY = Path(".fingerprints")
RECORD_STAMP = Path(".stamps", "record")  # All budgets share it, and fingerprints depend on it.


class Params(Settings):
    """The content of params.yaml.

    Attributes:
        budget: The budget that the pipeline runs.
        tracked_evaluations: The studies whose evaluations git stores.
        model_storage: Where the default budget's policies are stored.
        studies: Overrides of each study's keys, by the study's name.
    """

    budget: Label = DEFAULT_BUDGET
    tracked_evaluations: list[Label] = []  # noqa: RUF012
    model_storage: Literal["git", "dvc"] = "git"
    studies: dict[Label, Section] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Project:
    """The studies of the working directory under one budget."""

    budget: str
    params: Params = field(default_factory=Params)

    @classmethod
    def open(cls) -> Project:
        if not PARAMS_FILE.exists():
            raise InputError(
                f"there is no {PARAMS_FILE} here; go to a project, or make one with zoo init"
            )
        content = read_yaml(PARAMS_FILE)
        with error_context(PARAMS_FILE):
            params = Params.parse(content)
        return cls(params.budget, params)

    @property
    def root(self) -> Path:
        return get_budget_root(self.budget)

    @cached_property
    def study_files(self) -> dict[str, Path]:
        paths = sorted(STUDY_DIRECTORY.glob("[!.]*.y*ml"))
        if duplicate := find_duplicate(path.stem for path in paths):
            raise InputError(
                f"two studies in {STUDY_DIRECTORY}/ have the name '{duplicate}'; rename one"
            )
        if not paths:
            raise InputError(f"there is no study in {STUDY_DIRECTORY}/")
        return {path.stem: path for path in paths}

    def _load_plan(self, name: str, budget: str) -> Plan:
        return Plan.load(self.study_files[name], budget, overrides=self.params.studies.get(name))

    @cached_property
    def _default_plans(self) -> list[Plan]:
        return [self._load_plan(name, DEFAULT_BUDGET) for name in self.study_files]

    @cached_property
    def budgets(self) -> list[str]:
        names = {budget for plan in self._default_plans for budget in plan.study.budgets}
        return [DEFAULT_BUDGET, *sorted(names - {DEFAULT_BUDGET})]

    @cached_property
    def plans(self) -> list[Plan]:
        """The studies that have this budget, sorted by `order`."""
        if self.budget not in self.budgets:
            raise build_unknown_error("budget", self.budget, self.budgets)
        referenced_names = {*self.params.tracked_evaluations, *self.params.studies}
        for name in referenced_names - self.study_files.keys():
            raise build_unknown_error(f"study in {PARAMS_FILE}:", name, self.study_files)
        plans = self._default_plans
        if self.budget != DEFAULT_BUDGET:
            plans = [
                self._load_plan(plan.name, self.budget)
                for plan in plans
                if self.budget in plan.study.budgets
            ]
        return sorted(plans, key=lambda plan: plan.study.order)

    def load_plan(self, name: str) -> Plan:
        if name not in self.study_files:
            raise build_unknown_error("study", name, self.study_files)
        return self._load_plan(name, self.budget)

    def tracks_evaluation(self, plan: Plan) -> bool:
        """Return whether git stores the study's evaluation, which a fresh clone only checks."""
        return self.budget == DEFAULT_BUDGET and plan.name in self.params.tracked_evaluations

    @property
    def _fingerprint_directory(self) -> Path:
        if self.budget == DEFAULT_BUDGET:
            return FINGERPRINT_DIRECTORY
        return FINGERPRINT_DIRECTORY / f"@{self.budget}"

    def get_fingerprint_path(self, plan: Plan, row: str | None = None) -> Path:
        """Return the fingerprint file of training `row`, or without `row` of the evaluation."""
        file_name = f"train-{row}.json" if row else "evaluate.json"
        return self._fingerprint_directory / plan.name / file_name

    def write_stamp(self, stage: str) -> None:
        files.write_text(self.get_stamp_path(stage), "done\n")

    def get_stamp_path(self, stage: str) -> Path:
        """Return a stage's stamp file. Git ignores it, so a fresh clone runs the stage."""
        return self.root / ".stamps" / stage

    @property
    def publishing_fingerprint_path(self) -> Path:
        return self._fingerprint_directory / "publishing.json"
