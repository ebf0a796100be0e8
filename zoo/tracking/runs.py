"""Logs each training run as an MLflow run. A failure of the store never stops the training."""

import logging
import math
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import batched
from queue import SimpleQueue
from typing import TYPE_CHECKING

from zoo.tracking.escaping import MAX_KEY_LENGTH, escape_key, escape_value
from zoo.tracking.store import TIMEOUT_VARIABLE, Store, StoreSettings, import_mlflow, is_sqlite

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRun

POLICY_TAG = "zoo.policy"
MARKER_TAG = "zoo.run"
PARENT_TAG = "mlflow.parentRunId"
MAX_METRICS_PER_REQUEST = 1000
MAX_EXPERIMENTS_PER_SEARCH = 100

type CurvePoints = Sequence[Mapping[str, float]]

logger = logging.getLogger(__name__)


@cache
def get_git_commit() -> str:
    """Return the hash of HEAD in the working directory, or "" if there is none."""
    try:
        process = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return process.stdout.strip() if process.returncode == 0 else ""


def _escape_items(items: Mapping[str, object]) -> dict[str, str]:
    return {escape_key(key): escape_value(value) for key, value in items.items()}


@dataclass
class _LoggedKeys:
    """The parameters and metric points of one run that the store already has."""

    params: set[str] = field(default_factory=set)
    metrics: set[tuple[str, int]] = field(default_factory=set)  # name and step

    @classmethod
    def fetch(cls, store: Store, run_id: str) -> _LoggedKeys:
        data = store.client.get_run(run_id).data
        histories = (store.client.get_metric_history(run_id, name) for name in data.metrics)
        metrics = {(point.key, point.step) for history in histories for point in history}
        return cls(set(data.params), metrics)


@dataclass
class Run:
    experiment: str
    name: str
    params: Mapping[str, object]
    tags: dict[str, str]
    run_id: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)  # of the finished policy
    _logged: _LoggedKeys | None = field(default=None, init=False)  # None if unknown

    def attach(self, store: Store, tag: str) -> MlflowRun | None:
        """Continue the stored run that has this run's value of `tag`, if there is one.

        A request that timed out and was retried can leave an empty duplicate, which is deleted.

        Args:
            store: The tracking store.
            tag: `MARKER_TAG`, which identifies one training, or `POLICY_TAG`.

        Returns:
            MLflow's run, or None.
        """
        if tag not in self.tags:
            return None
        query = f"tags.`{tag}` = '{self.tags[tag]}'"
        experiment_ids = store.list_experiments(self.experiment)
        matches = [
            run
            for batch in batched(experiment_ids, MAX_EXPERIMENTS_PER_SEARCH, strict=False)
            for run in store.client.search_runs(list(batch), query)
        ]
        if not matches:
            return None
        best = max(matches, key=lambda run: (run.info.status == "FINISHED", len(run.data.params)))
        for run in matches:
            if run is not best and run.info.status == "RUNNING" and not run.data.params:
                store.client.delete_run(run.info.run_id)
        self.run_id = best.info.run_id
        self._logged = None
        return best

    def sync(self, store: Store, curve: CurvePoints, status: str | None) -> str:
        """Log whatever the store lacks, in a new run if `run_id` is None.

        Args:
            store: The tracking store.
            curve: All points so far, each with its `steps`.
            status: The final status, or None while training continues.

        Returns:
            The run's id.
        """
        client = store.client
        entities = import_mlflow().entities
        logged = self._logged
        self._logged = None  # a failed request may have been applied in part
        if self.run_id is None:
            self.run_id = self._create_run(store)
            logged = _LoggedKeys()
        elif logged is None:
            logged = _LoggedKeys.fetch(store, self.run_id)
            client.update_run(self.run_id, status="RUNNING")

        params = _escape_items(self.params)
        new_params = [entities.Param(key, params[key]) for key in params.keys() - logged.params]
        tags = [entities.RunTag(*item) for item in _escape_items(self.tags).items()]
        client.log_batch(self.run_id, params=new_params, tags=tags)
        logged.params.update(params)

        timestamp = int(time.time() * 1000)
        metrics = [
            entities.Metric(escape_key(key), value, timestamp, int(point["steps"]))
            for point in (*curve, {**self.scores, "steps": 0})
            for key, value in point.items()
            if key != "steps" and value is not None and not math.isnan(value)
            if (escape_key(key), int(point["steps"])) not in logged.metrics
        ]
        for batch in batched(metrics, MAX_METRICS_PER_REQUEST, strict=False):
            client.log_batch(self.run_id, metrics=batch)
        logged.metrics.update((metric.key, metric.step) for metric in metrics)

        if status:
            client.set_terminated(self.run_id, status)
        self._logged = logged
        return self.run_id

    def _create_run(self, store: Store) -> str:
        """Create the run with its identifying tags, so that `attach` finds an incomplete run."""
        tags = {tag: self.tags[tag] for tag in (MARKER_TAG, POLICY_TAG) if tag in self.tags}
        if store.settings.parent_run_id:
            tags[PARENT_TAG] = store.settings.parent_run_id
        name = escape_value(self.name, MAX_KEY_LENGTH)
        experiment_id = store.select_experiment(self.experiment)
        return str(store.client.create_run(experiment_id, tags=tags, run_name=name).info.run_id)


class _TimedClient:
    """Forwards calls to an `MlflowClient`, and reports each one that succeeds."""

    def __init__(self, client: MlflowClient, on_response: Callable[[], None]) -> None:
        self._client = client
        self._on_response = on_response

    def __getattr__(self, name: str) -> Callable[..., object]:
        def call_method(*arguments: object, **keywords: object) -> object:
            result = getattr(self._client, name)(*arguments, **keywords)
            self._on_response()
            return result

        return call_method


class Recorder:
    """Logs runs from a background thread, under MLflow's settings at the time of its creation."""

    def __init__(self) -> None:
        settings = StoreSettings.read()
        self._settings = settings.with_single_store(settings.tracking_uri)
        self._store: Store | None = None
        self._updates = SimpleQueue[Callable[[], None] | None]()
        self._sent_count = 0
        self._done_count = 0
        self._response_time = time.monotonic()
        self._failure = ""
        # A daemon, since a request to a hung store would otherwise keep the process alive.
        self._thread = threading.Thread(target=self._process_updates, daemon=True)

    @property
    def idle(self) -> bool:
        return self._done_count == self._sent_count

    def send(
        self,
        run: Run,
        curve: CurvePoints,
        status: str | None = None,
        marker: str | None = None,
        policy: str | None = None,
    ) -> None:
        """Queue an update of `run`. The next update makes up for one that fails.

        Args:
            run: The run.
            curve: All points so far.
            status: The final status, or None while training continues.
            marker: The id of the training, under which a resumed one continues its run.
            policy: The digest of the finished policy.
        """
        tags = {
            tag: value for tag, value in {MARKER_TAG: marker, POLICY_TAG: policy}.items() if value
        }
        self._updates.put(partial(self._update_run, run, list(curve), status, tags))
        self._sent_count += 1
        if self._sent_count == 1:
            self._thread.start()

    def close(self) -> None:
        """Wait for the queued updates, unless a remote store stops responding. Warn of a loss."""
        self._updates.put(None)
        is_local = is_sqlite(self._settings.tracking_uri)
        timeout = math.inf if is_local else float(os.environ[TIMEOUT_VARIABLE])
        self._reset_timeout()
        while self._thread.is_alive():
            if time.monotonic() - self._response_time > timeout:
                self._failure = f"no response in {timeout:g} seconds ({TIMEOUT_VARIABLE})"
                break
            self._thread.join(0.1)
        if self._failure:
            logger.warning("MLflow missed a run; `zoo register` adds it later: %s", self._failure)

    def _reset_timeout(self) -> None:
        self._response_time = time.monotonic()

    def _process_updates(self) -> None:
        while update := self._updates.get():
            update()
            self._done_count += 1

    def _update_run(
        self, run: Run, curve: CurvePoints, status: str | None, tags: dict[str, str]
    ) -> None:
        try:
            if self._store is None:
                store = Store.open(self._settings)
                self._store = replace(store, client=_TimedClient(store.client, self._reset_timeout))
            run.tags |= tags
            if run.run_id is None:
                run.attach(self._store, MARKER_TAG)
            run.sync(self._store, curve, status)
        except Exception as error:
            if status and not self._failure:
                self._failure = " ".join(str(error).split())[:300]
