"""Evaluating a study's policies into the tables that its report reads."""

from collections import defaultdict

import numpy as np
import pandas as pd

from zoo import files
from zoo.config.overrides import error_context
from zoo.errors import InputError
from zoo.exact.solve import solve
from zoo.policy.adapted import check_compatible_spaces
from zoo.provenance import digests
from zoo.provenance.fingerprint import Sources, compute_digest, merge_sources
from zoo.reporting.results import POLICY_COLUMNS
from zoo.studies import constraints, outputs
from zoo.studies.cells import Baseline, Cell, get_constraints
from zoo.studies.champions import confirm_champions
from zoo.studies.executor import Placement, map_on_processes
from zoo.studies.plan import ESTIMATOR_ROW, Plan
from zoo.studies.schema import AgentStudy
from zoo.studies.score_cache import ScoreCache, Tables
from zoo.studies.scoring import SOURCES_FILE
from zoo.studies.scoring_job import ScoringJob, evaluate_job
from zoo.training.run_directory import CURVE_FILE

LINEAR_SEEDS_PER_JOB = 25  # Evaluating a linear policy is faster than building its environment.
PLOTTED_CURVE_COLUMNS = ["steps", "episodes", "mean", "variance", "cvar", "alpha"]
COMPACT_EPISODE_COUNT = 1000  # The returns stored per policy and condition in a compact evaluation.
MAX_EPISODES = 100_000_000  # The total of a study, in which each episode is a row of a table.


def _solve_optima(plan: Plan, study: AgentStudy) -> list[dict[str, object]]:
    """Return the planner's metrics on each finite task, for the objectives of the study's rows."""
    alpha = study.protocol.alpha
    records = []
    tasks = {cell.task: plan.build_condition_tasks(cell)[""] for cell in plan.cells}
    for name, task in tasks.items():
        gamma = study.protocol.resolve_defaults(task).discount
        if task.table is None or gamma != task.gamma:
            continue
        specs = [cell.spec for cell in plan.cells if cell.task == name]
        if gamma == 1:
            objectives = ["mean", f"per-step:cvar:{alpha}", f"cvar:{alpha}"]
        else:
            psis = sorted({getattr(spec.agent, "psi", 0) for spec in specs} - {0})
            objectives = ["mean", *(f"mean-variance:{psi:g}" for psi in psis)]
        failure_bounds = sorted({get_constraints(spec).get("failure", 0) for spec in specs} - {0})
        problems: list[tuple[str, float | None]] = [(objective, None) for objective in objectives]
        problems += [("mean", bound) for bound in failure_bounds]
        for objective, max_failure in problems:
            try:
                solution = solve(task, objective, max_failure=max_failure)
            except InputError:  # The rewards of a user's finite environment need not be integers.
                continue
            cvar = solution.cvar(alpha)
            records.append(
                {"task": name, **solution.summary(), "cvar": cvar, "max_failure": max_failure}
            )
    return records


def build_scoring_jobs(plan: Plan, study: AgentStudy) -> list[ScoringJob]:
    """Return the jobs in the order of the study's tasks and rows."""
    tasks = [entry.name for entry in study.tasks]
    rows = list(study.rows)
    cells = sorted(plan.all_cells, key=lambda cell: (tasks.index(cell.task), rows.index(cell.row)))
    jobs: list[ScoringJob] = []
    for cell in cells:
        is_linear = isinstance(cell, Cell) and not cell.spec.neural
        seeds_per_job = LINEAR_SEEDS_PER_JOB if is_linear else 1
        condition_tasks = plan.build_condition_tasks(cell)
        varied_tasks = plan.build_varied_tasks(cell)
        validation_task = plan.get_validation_task(cell)
        config, validation_config = study.get_evaluation_configs(cell.task)
        for start in range(0, len(cell.seeds), seeds_per_job):
            job = ScoringJob(
                index=len(jobs),
                cell=cell,
                seeds=cell.seeds[start : start + seeds_per_job],
                condition_tasks=condition_tasks,
                varied_tasks=varied_tasks,
                validation_task=validation_task,
                model_directory=plan.models,
                config=config,
                validation_config=validation_config,
                vary_episodes=study.vary_episodes,
                has_first_seed=start == 0,
            )
            jobs.append(job)
    return jobs


def check_evaluation(plan: Plan) -> None:
    """Raise before any training the errors that the evaluation would raise after it."""
    if not isinstance(plan.study, AgentStudy):
        return
    episode_count = 0
    plan.inputs  # noqa: B018  This raises if an input is missing.
    for job in build_scoring_jobs(plan, plan.study):
        cell = job.cell
        with error_context(f"{plan.file}, row {cell.row}"):
            is_external = isinstance(cell, Baseline) and not plan.is_project_policy(cell.policy)
            if is_external and job.has_first_seed:
                job.load_policy(job.seeds[0])
            if isinstance(cell, Cell) and cell.spec.task.is_dataset != cell.env.is_dataset:
                check_compatible_spaces(cell.spec.task, job.condition_tasks[""])
            for task in job.condition_tasks.values():
                episode_count += len(job.seeds) * (job.config.resolve_defaults(task).episodes or 0)
            for task in job.varied_tasks.values():
                episodes_per_seed = (
                    job.vary_episodes or job.config.resolve_defaults(task).episodes or 0
                )
                episode_count += len(job.seeds) * episodes_per_seed
    if episode_count > MAX_EPISODES:
        raise InputError(
            f"{plan.file}: the study evaluates {episode_count:,} episodes; "
            f"the limit is {MAX_EPISODES:,}"
        )


def _compact_table(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Keep only each policy's first returns, and convert the long tables to float32."""
    if name in ("policies", "validation", "champions", "varied", "optima"):
        return table
    if name == "returns":
        by_policy = table.groupby(POLICY_COLUMNS, dropna=False)
        table = by_policy.head(COMPACT_EPISODE_COUNT).reset_index(drop=True)
    if name == "curves" and "row" in table:  # The diagnostics remain in each run's directory.
        table = table.filter([*POLICY_COLUMNS, *PLOTTED_CURVE_COLUMNS])
    float_columns = table.select_dtypes(float).columns.difference(POLICY_COLUMNS)
    return table.astype(dict.fromkeys(float_columns, np.float32))


def _run_scoring_jobs(
    plan: Plan, study: AgentStudy, placement: Placement, ignore_cache: bool
) -> list[tuple[Tables, Sources]]:
    """Return each job's results in order. An interruption loses only the running jobs."""
    jobs = build_scoring_jobs(plan, study)
    cache = ScoreCache(plan.staging / ".scores")
    input_digests = {name: compute_digest(name) for name in plan.inputs}
    cache_keys = {
        job.index: digests.hash_value([job_key, input_digests])
        for job in jobs
        if (job_key := job.compute_cache_key())
    }
    cache.retain_keys(set() if ignore_cache else set(cache_keys.values()))
    digest_cache: Sources = {}
    results = {
        index: cached
        for index, key in cache_keys.items()
        if (cached := cache.load_entry(key, digest_cache))
    }
    pending_jobs = [job for job in jobs if job.index not in results]
    for job, (tables, sources) in map_on_processes(
        evaluate_job, pending_jobs, f"evaluate {plan.name}", placement
    ):
        results[job.index] = tables, sources
        if job.index in cache_keys:
            cache.save_entry(cache_keys[job.index], tables, sources)
    return [results[job.index] for job in jobs]


def _evaluate_agents(
    plan: Plan, study: AgentStudy, placement: Placement, ignore_cache: bool
) -> tuple[dict[str, list[pd.DataFrame]], list[Sources]]:
    """Return the chunks of each table by its name, and the sources of each job."""
    results = _run_scoring_jobs(plan, study, placement, ignore_cache)
    chunks: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for tables, _ in results:
        for name, table in tables.items():
            chunks[name].append(table)
    optima = _solve_optima(plan, study)
    if optima:
        chunks["optima"] = [pd.DataFrame(optima).assign(condition="")]
    chunks["policies"] = [
        constraints.add_constraint_columns(chunk, plan, optima) for chunk in chunks["policies"]
    ]
    if "validation" in chunks:
        validation = constraints.rank_by_constraints(pd.concat(chunks["validation"]), plan)
        chunks["validation"] = [validation]
        if study.confirmation_episodes:
            chunks["champions"] = [confirm_champions(plan, study, validation, placement)]
    return chunks, [sources for _, sources in results]


def evaluate_study(
    plan: Plan,
    placement: Placement,
    cause: str = "",
    compact: bool = False,
    ignore_cache: bool = False,
) -> None:
    """Evaluate the stored policies, stale or not, and write the tables to `plan.evaluation`.

    Args:
        plan: The study.
        placement: Where jobs run. Only its number of workers applies.
        cause: Why the previous evaluation was stale. It is stored with the tables.
        compact: Whether to make the tables small enough for git.
        ignore_cache: Whether to discard the cached scores.
    """
    if isinstance(plan.study, AgentStudy):
        local_placement = Placement(placement.workers)
        chunks_by_table, sources = _evaluate_agents(plan, plan.study, local_placement, ignore_cache)
    else:
        path = plan.models / ESTIMATOR_ROW / CURVE_FILE
        curves = pd.read_csv(path, dtype={"condition": str}, keep_default_na=False)
        chunks_by_table = {"curves": [curves]}
        sources = []
    with outputs.get_evaluation_manifest(plan).publish() as directory:
        for name, chunks in chunks_by_table.items():
            nonempty_chunks = [chunk for chunk in chunks if len(chunk)]
            table = pd.concat(nonempty_chunks or chunks, ignore_index=True).infer_objects()
            if compact:
                table = _compact_table(name, table)
            table.to_parquet(directory / f"{name}.parquet", compression="zstd")
        content = {"cause": cause, "sources": merge_sources(sources)}
        files.write_json(directory / SOURCES_FILE, content)
