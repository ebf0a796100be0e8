"""The stored tables of a study's evaluation, from which its report is built."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.errors import InputError
from zoo.reporting.claim import Claim
from zoo.stats.across_seeds import SeedSample
from zoo.stats.intervals import proportion_interval

DEFAULT_CONDITION_LABEL = "plain"  # The label of the condition "", the unmodified environment.
POLICY_COLUMNS = ["task", "row", "point", "seed", "condition"]  # These identify a policy's rows.
POLICY_TABLES = ("policies", "varied", "champions")
ROUNDING_ERROR = 1e-13  # The error of an exact variance, relative to the squared mean.

type TableRow = Mapping[Hashable, Any]  # An item of `DataFrame.to_dict("records")`.


@dataclass(frozen=True)
class Results:
    """A study's evaluation directory, with the parts of the study file that its report needs.

    Attributes:
        name: The study's name.
        directory: The directory with a Parquet file for each table.
        envs: The environment id of each task.
        baseline: The label of the row that the others are compared with.
        swept_key: The name of the setting that the rows sweep, or "".
        paper: The published mean and variance of each (task, row).
        claims: The hypotheses to test.
        condition: The condition to which tables are filtered, or None for all.
    """

    name: str
    directory: Path
    envs: Mapping[str, str]
    baseline: str = ""
    swept_key: str = ""
    paper: Mapping[tuple[str, str], tuple[float, float]] = field(default_factory=dict)
    claims: Sequence[Claim] = ()
    condition: str | None = None

    @cached_property
    def _table_cache(self) -> dict[str, pd.DataFrame]:
        return {}

    def filter_condition(self, condition: str) -> Results:
        return replace(self, condition=condition)

    def filter_tasks(self, table_name: str) -> Results:
        """Restrict `envs` to the tasks that occur in a table."""
        tasks = set(self.read_table(table_name)["task"])
        return replace(self, envs={name: env for name, env in self.envs.items() if name in tasks})

    def has_table(self, name: str) -> bool:
        """Return whether the table exists and has a row under `condition`."""
        return (self.directory / f"{name}.parquet").exists() and not self.read_table(name).empty

    def read_table(self, name: str) -> pd.DataFrame:
        if name not in self._table_cache:
            path = self.directory / f"{name}.parquet"
            if not path.exists():
                raise InputError(f"{self.directory} has no {path.name}; evaluate the study first")
            table = pd.read_parquet(path)
            if "condition" not in table:
                table["condition"] = ""
            if self.condition is not None:
                table = table[table["condition"] == self.condition]
            if name in POLICY_TABLES:
                table = fill_unreported_costs(table)
            self._table_cache[name] = table
        return self._table_cache[name]


def fill_unreported_costs(policies: pd.DataFrame) -> pd.DataFrame:
    """Set a cost of 0 for policies that reported none, on a task where other policies did.

    Args:
        policies: A stored table with a row for each policy.

    Returns:
        The table, in which such policies also never fail if a cost defines failure.
    """
    if not {"cost", "failure_rule"} <= set(policies) or policies["cost"].isna().all():
        return policies
    tasks = [policies["task"], policies["condition"]]
    is_missing = policies["cost"].isna() & policies["mean"].notna()
    is_missing &= policies["cost"].notna().groupby(tasks).transform("any")
    never_fails = is_missing & (policies["failure_rule"] == "cost").groupby(tasks).transform("any")
    policies = policies.copy()
    policies.loc[is_missing, ["cost", "cost_lo", "cost_hi"]] = 0.0
    for index in policies.index[never_fails]:
        interval = proportion_interval(0, policies["episodes"][index])
        policies.loc[index, ["failure", "failure_lo", "failure_hi"]] = [0.0, *interval]
    return policies


def build_sample(seeds: pd.DataFrame, column: str) -> SeedSample:
    """Return each seed's value in `column`, with its interval over that seed's episodes."""
    values = seeds[column].to_numpy(float, na_value=np.nan)
    if column == "variance":
        zero_tolerance = ROUNDING_ERROR * seeds["mean"] ** 2 * seeds["exact"]
        values = np.where(values <= zero_tolerance, 0, values)
    is_fixed = "fixed" in seeds and bool(seeds["fixed"].all())
    lows, highs = seeds.get(f"{column}_lo"), seeds.get(f"{column}_hi")
    return SeedSample.from_values(values, lows, highs, is_fixed, shared=is_estimated(seeds))


def is_estimated(seeds: pd.DataFrame) -> bool:
    """Return whether the metrics were estimated from a dataset, without running episodes."""
    return "estimated" in seeds and bool(seeds["estimated"].notna().any())
