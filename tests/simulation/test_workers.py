"""Worker processes give the same results as one process, and never outlive their parent."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import awkward
import numpy as np
import psutil
import pytest
import torch
from awkward import Gamble
from lightning.pytorch.callbacks import LambdaCallback

import zoo
from zoo import Task
from zoo.agents.ppo.agent import PPO
from zoo.agents.ppo.policy import ActorPolicy
from zoo.cores import count_default_cores
from zoo.data.collector import Collector
from zoo.data.rollout import RolloutDataModule
from zoo.errors import TrainingError
from zoo.provenance import file_access
from zoo.simulation import workers
from zoo.simulation.factory import build_simulator
from zoo.simulation.simulator import GymnasiumSimulator
from zoo.simulation.source import build_task
from zoo.training.resolve import resolve_run
from zoo.training.train import train_run
from zoo.training.trainer import build_trainer, silence_lightning

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
ENV_INDICES = np.arange(5)
LOGGED_REWARDS = []
TOTAL_STEPS = 0
SCALES = np.ones(101)
PRICES = dict.fromkeys(range(1000), 1)
VISIT_COUNTS = np.zeros(1000)
VISITS_BY_STATE = dict.fromkeys(range(1000), 0)


@pytest.fixture(autouse=True)
def _treat_every_env_as_slow(monkeypatch):
    monkeypatch.setattr(workers, "MIN_SECONDS_PER_PROCESS", 1e-12)
    monkeypatch.setattr(workers, "SEND_SECONDS_PER_BYTE", 0)
    initial_children = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= initial_children


def open_worker_simulator(task, size=5):
    simulator = build_simulator(build_task(task), size, threads=3)
    assert isinstance(simulator, workers.WorkerSimulator)
    return closing(simulator)


def build_collector(simulator):
    task = simulator.task
    policy = ActorPolicy(task.observation_space, task.action_space)
    return Collector(simulator, policy, np.random.default_rng(0))


def collect_fields(collector, step_count):
    rng = np.random.default_rng(0)
    decode = collector.policy.decode

    def choose_actions(state):
        if state.masks is not None:
            return state.masks.argmax(1)[:, None]
        return rng.integers(2, size=(5, 1)) if decode.counts else rng.normal(size=(5, decode.size))

    return vars(collector.collect(choose_actions, step_count))


@pytest.mark.parametrize(
    "task",
    [
        Task("awkward:Reporting"),
        Task("awkward:Reporting", {"key": "hit"}, failure="info:hit"),
        Task("awkward:Masked", {"convention": "method"}),
        Task("awkward:Masked", {"convention": "observation"}),
        Task("awkward:GlobalNumpy"),
        Task("awkward:GlobalTorch"),
        Task("awkward:ModuleGenerator"),
        Task("Ant-v5", {"max_episode_steps": 4}, action_noise=[0, 0.3]),
    ],
    ids=lambda task: task.name,
)
def test_steps_and_a_resumed_run_equal_those_of_one_process(task):
    reference = build_collector(GymnasiumSimulator(task, 5))
    with open_worker_simulator(task) as simulator:
        collector = build_collector(simulator)
        np.testing.assert_equal(collect_fields(collector, 11), collect_fields(reference, 11))
        state = {key: value.copy() for key, value in reference.state_dict().items()}
        assert collector.load_state_dict(state)
        np.testing.assert_equal(collect_fields(collector, 7), collect_fields(reference, 7))


def test_evaluation_does_not_depend_on_the_cores():
    task = Task("CartPole-v1", wrappers=["gymnasium.wrappers:TimeAwareObservation"])
    policy = ActorPolicy(task.observation_space, task.action_space)
    options = {"episodes": 40, "alpha": 0.5, "deterministic": False}
    expected = zoo.evaluate(policy, task, threads=1, **options).returns
    actual = zoo.evaluate(policy, task, threads=3, **options).returns
    assert not task.capabilities.single_process_reason
    np.testing.assert_array_equal(actual, expected)


def test_a_fast_env_stays_in_one_process(monkeypatch):
    monkeypatch.undo()
    task = Task("awkward:Gamble")
    task.capabilities.step_seconds = 1e-5
    assert type(build_simulator(task, 16, threads=2)) is GymnasiumSimulator
    task.capabilities.step_seconds = 1e-3
    task.capabilities.observation_bytes = 10**6
    assert type(build_simulator(task, 16, threads=2)) is GymnasiumSimulator


class SolverError(Exception):
    def __init__(self, code, stage):
        super().__init__(f"code {code} in {stage}")


class FaultyGamble(Gamble):
    """Triggers `fault` only with the seed 7001, which `check_env` does not use."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def get_info(self, reward):
        if self.np_random_seed != 7001 or self.step_count != 2:
            return {"cost": 0}
        if self.fault == "raises":
            raise SolverError(3, "meshing")
        if self.fault == "dies":
            os._exit(9)
        if self.fault == "reads":
            return {"cost": float(Path("rare.txt").read_text())}
        return {"cost": np.nan}


def run_two_steps(simulator):
    simulator.reset(ENV_INDICES, ENV_INDICES + 7000)
    return [simulator.step(ENV_INDICES, ENV_INDICES * 0) for _ in range(2)][-1]


@pytest.mark.parametrize(
    ("fault", "error_class", "message"),
    [
        ("raises", SolverError, r"(?s)^code 3 in meshing.*test_workers.py.*in get_info"),
        ("reads", FileNotFoundError, "No such file or directory: 'rare.txt'"),
        ("nan", TrainingError, "gave a NaN or infinite cost at step 2 of an episode"),
        ("dies", TrainingError, "died with the exit code 9"),
    ],
)
def test_an_error_in_a_worker_is_raised_in_the_parent_and_stops_all_workers(
    fault, error_class, message
):
    with open_worker_simulator(lambda: FaultyGamble(fault)) as simulator:
        with pytest.raises(error_class, match=message):
            run_two_steps(simulator)
        assert not any(worker.process.is_alive() for worker in simulator._workers)


def test_a_file_that_only_a_worker_reads_counts_as_a_source(monkeypatch):
    Path("rare.txt").write_text("4")
    accesses = []
    monkeypatch.setattr(file_access, "listeners", [accesses.append])
    with open_worker_simulator(lambda: FaultyGamble("reads")) as simulator:
        assert run_two_steps(simulator).costs.tolist() == [0, 4, 0, 0, 0]
    assert file_access.Access("file", Path("rare.txt").absolute()) in accesses


class Curriculum(Gamble):
    """Pays the last of 101 scales, times a class attribute, times an entry of a large dict."""

    level = 1

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, SCALES[100] * self.level * PRICES[500], *rest


class Torso(torch.nn.Flatten):
    def __init__(self, shape):
        super().__init__()


class UserAgent(PPO):
    pass


TINY_PPO = {"steps": 36, "data": {"num_envs": 4, "rollout_steps": 3}, "agent.hidden": [4]}


@pytest.fixture
def worker_counts(monkeypatch):
    """The number of processes of each `WorkerSimulator`, on a machine with two cores."""
    counts = []
    initialize = workers.WorkerSimulator.__init__

    def record_count(self, task, size, count):
        initialize(self, task, size, count)
        counts.append(count)

    monkeypatch.setattr(workers.WorkerSimulator, "__init__", record_count)
    monkeypatch.setattr("zoo.cores.count_usable_cores", lambda: 2)
    monkeypatch.setitem(globals(), "SCALES", np.ones(101))
    monkeypatch.setitem(globals(), "PRICES", dict.fromkeys(range(1000), 1))
    monkeypatch.setattr(Curriculum, "level", 1)
    return counts


def double_scale():
    SCALES[100] *= 2


def double_price():
    PRICES[500] *= 2


def double_level():
    Curriculum.level *= 2


@pytest.mark.parametrize("double_reward", [double_scale, double_price, double_level])
@pytest.mark.parametrize("has_own_trainer", [False, True])
def test_every_sub_environment_sees_what_a_callback_changes(
    double_reward, has_own_trainer, worker_counts
):
    rewards = []

    def advance_curriculum(trainer, agent, outputs, batch, index):
        rewards.append(set(batch.segment.rewards.ravel()))
        double_reward()

    callback = LambdaCallback(on_train_batch_end=advance_curriculum)
    spec = resolve_run("ppo", Curriculum, TINY_PPO, {"trainer.callbacks": [callback]})
    if has_own_trainer:
        data = RolloutDataModule(spec.task, 36, spec.data)
        with silence_lightning():
            build_trainer(spec, False, []).fit(PPO(spec.task, spec.agent), data)
    else:
        train_run(spec, Path("run"), cores=2)
    assert rewards == [{1}, {2}, {4}]


def test_every_episode_sees_what_a_policy_changes(worker_counts):
    class ScalingPolicy(ActorPolicy):
        def choose(self, *args):
            SCALES[100] = 5
            return super().choose(*args)

    task = Task(Curriculum)
    policy = ScalingPolicy(task.observation_space, task.action_space)
    assert set(zoo.evaluate(policy, task, episodes=40, alpha=0.5).returns) == {15}


@pytest.mark.parametrize(
    ("agent", "settings", "expected_counts"),
    [
        ("ppo", {}, [2]),
        ("ppo", {"threads": 1}, []),
        ("ppo", {"agent.torso": Torso}, []),
        (UserAgent, {}, []),
        (UserAgent, {"threads": 3}, [3]),
    ],
)
def test_training_starts_workers_by_default_only_without_user_code(
    agent, settings, expected_counts, worker_counts
):
    spec = resolve_run(agent, Curriculum, TINY_PPO, settings)
    train_run(spec, Path("run"), cores=2)
    assert worker_counts == expected_counts
    assert "threads" not in spec.describe()


def test_evaluation_starts_workers_by_default_only_without_user_code(worker_counts):
    task = Task(Curriculum)
    policy = ActorPolicy(task.observation_space, task.action_space)

    def count_processes(policy_like, **options):
        worker_counts.clear()
        zoo.evaluate(policy_like, task, episodes=40, alpha=0.5, **options)
        return max(worker_counts, default=1)

    assert count_processes(policy) == 2
    assert count_processes(lambda _: 0) == 1
    assert count_processes(lambda _: 0, threads=2) == 2
    timer = threading.Timer(1000, double_scale)
    timer.start()
    try:
        assert count_processes(policy) == 1
    finally:
        timer.cancel()
        timer.join()


class CountsInArray(Gamble):
    def get_info(self, reward):
        VISIT_COUNTS[self.step_count] += 1
        return {}


class CountsInDict(Gamble):
    def get_info(self, reward):
        VISITS_BY_STATE[self.step_count] += 1
        return {}


class AppendsToList(Gamble):
    def get_info(self, reward):
        LOGGED_REWARDS.append(reward)
        return {}


class RebindsGlobal(Gamble):
    def get_info(self, reward):
        global TOTAL_STEPS
        TOTAL_STEPS += 1
        return {}


class WritesToModule(Gamble):
    def get_info(self, reward):
        awkward.TOTAL_STEPS += 1
        return {}


class WritesToClass(Gamble):
    total_steps = 0

    def get_info(self, reward):
        type(self).total_steps += 1
        return {}


def create_closure_class():
    counter = SimpleNamespace(total_steps=0)

    class WritesToClosure(Gamble):
        def get_info(self, reward):
            counter.total_steps += 1
            return {}

    return WritesToClosure


class Unseeded(Gamble):
    def draw_uniform(self):
        return os.urandom(1)[0] / 256


class HoldsOpenFile(Gamble):
    def __init__(self, prices):
        super().__init__()


class SharesInputFile(Gamble):
    """Passes a number to an external program, through a file that every instance overwrites."""

    def draw_uniform(self):
        Path("input.txt").write_text(str(super().draw_uniform()))
        return float(Path("input.txt").read_text() or 0)


class ChangesAfterFork(Gamble):
    parent_pid = os.getpid()

    def __init__(self):
        super().__init__(scale=1 + (os.getpid() != self.parent_pid))


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (AppendsToList, "write to variables"),
        (CountsInArray, "write to variables"),
        (CountsInDict, "write to variables"),
        (RebindsGlobal, "write to variables"),
        (WritesToModule, "write to variables"),
        (WritesToClass, "write to variables"),
        (create_closure_class(), "write to variables"),
        (Unseeded, "does not follow its seed"),
        (HoldsOpenFile, "share an open TextIOWrapper"),
        (SharesInputFile, "input.txt"),
        (ChangesAfterFork, "different episodes from the same seeds"),
    ],
)
def test_an_env_that_workers_would_change_stays_in_one_process(env, reason):
    with Path(__file__).open() as file:
        task = Task(env, {"prices": file} if env is HoldsOpenFile else {})
        assert type(build_simulator(task, 2, threads=2)) is GymnasiumSimulator
    assert reason in task.capabilities.single_process_reason


def test_a_worker_of_a_pool_uses_one_core_by_default(monkeypatch):
    monkeypatch.setattr("zoo.cores.count_usable_cores", lambda: 4)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (count_default_cores(), pool.apply(count_default_cores)) == (4, 1)


SCRIPT = """
import os, signal, time
import numpy as np
from awkward import Gamble
from zoo import Task
from zoo.simulation import worker_process
from zoo.simulation.factory import build_simulator

class Slow(Gamble):
    def step(self, action):
        time.sleep(1000 if self.np_random_seed > 7000 else 0.001)
        return super().step(action)

worker_process.CLOSE_TIMEOUT_SECONDS = 0.1
env_indices = np.arange(2)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
signal.signal(signal.SIGTERM, lambda *_: None)  # as training does, to write its checkpoint
simulator = build_simulator(Task(Slow), 2, threads=2)
os.killpg(0, signal.SIGTERM)
simulator.reset(env_indices, env_indices)
simulator.step(env_indices, env_indices)
print(simulator._workers[0].process.pid, flush=True)
simulator.reset(env_indices, env_indices + 7000)
simulator.step(env_indices, env_indices)
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_script_without_a_guard_leaves_no_worker_even_in_a_step_that_hangs(signal_number):
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"], stdout=subprocess.PIPE, start_new_session=True
    ) as script:
        try:
            worker = psutil.Process(int(script.stdout.readline()))
            assert not worker.net_connections("inet")
        finally:
            script.send_signal(signal_number)
        with suppress(psutil.NoSuchProcess):
            for _ in range(600):
                if worker.status() == psutil.STATUS_ZOMBIE:
                    break
                time.sleep(0.05)
            else:
                worker.kill()
                pytest.fail("the worker outlived its parent")
