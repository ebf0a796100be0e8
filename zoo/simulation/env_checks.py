"""A short check of what an environment really does, before any training or evaluation on it."""

import copy
import logging
import time
import traceback
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.internals.environments import RUNNING_STATISTICS_ATTRIBUTE
from zoo.simulation import random_streams, step_results
from zoo.simulation.instances import EnvInstance
from zoo.simulation.introspection import Env, list_layers, list_members
from zoo.simulation.shared import SharedState
from zoo.simulation.step_results import InterfaceError, MaskSource, RawResult
from zoo.simulation.vector import VectorAdapter

if TYPE_CHECKING:
    from zoo.simulation.task import Task

logger = logging.getLogger(__name__)

# The first episode runs up to these limits, since some keys of `info` appear only at its end.
MAX_EPISODE_STEPS = 1000
MAX_EPISODE_SECONDS = 2.0
# A trace has this many steps, in episodes that are too short for chaotic dynamics to diverge.
TRACE_STEPS = 48
TRACE_EPISODE_STEPS = 12
CONFIRMATION_TRACE_COUNT = 10
FIRST_STEP_COUNT = 10  # A worker process must reproduce this many steps.
OTHER_SEED = 1000
RELATIVE_TOLERANCE = 1e-4
RUNNING_STATISTICS_MESSAGE = (
    "keeps running statistics, which would be reset whenever the policy is evaluated or "
    "deployed; remove it, since riskzoo normalizes observations and rewards itself"
)

type StepRecord = list[ArrayLike]  # [done, reward, *observation arrays] of a reset or a step
type Trace = list[StepRecord]


@dataclass
class EnvCapabilities:
    """The properties of an environment that `check_env` detects."""

    info_keys: set[str] = field(default_factory=set)
    has_cost_free_step: bool = False  # If no step is free, the cost is a price and not a failure.
    max_episode_length: int = 0  # in steps, of the episodes that the check ran or began
    mask_source: MaskSource | None = None
    global_generators: set[str] = field(default_factory=set)  # keys of `get_global_generators`
    needs_reshaping: bool = False  # Observations differ from their space by axes of length 1.
    is_single_instance: bool = False
    is_tensor: bool = False  # It is a vector environment that takes and returns torch tensors.
    single_process_reason: str = ""  # why worker processes would change its episodes, if so
    first_steps: Trace = field(default_factory=list)  # of a new instance, from seed 0
    observation_bytes: int = 0
    step_seconds: float = 0.0  # the median duration of a step
    check_seconds: float = 0.0  # the duration of `check_env`


def check_env(task: Task) -> EnvCapabilities:
    """Run a few short episodes, and raise `InputError` if the metrics would be invalid."""
    capabilities = EnvCapabilities(is_single_instance=task.is_exclusive)
    start_time = time.monotonic()
    with step_results.prefix_errors(task.name):
        if task.is_built_in:
            with closing(EnvInstance(task, ())) as instance:
                trace = _record_timed_trace(task, instance, capabilities, FIRST_STEP_COUNT)
            capabilities.first_steps = trace
        else:
            _check_user_env(task, capabilities)
    capabilities.check_seconds = time.monotonic() - start_time
    return capabilities


def reproduces_first_steps(task: Task) -> bool:
    """Return whether a new instance, in this process, starts as the checked instance did."""
    expected = task.capabilities.first_steps
    with closing(iter_new_instance_steps(task, seed=0)) as steps:
        return _are_traces_close(expected, list(islice(steps, len(expected))))


def iter_new_instance_steps(task: Task, seed: int) -> Generator[StepRecord]:
    """Yield the steps of a new instance indefinitely, with episode seeds from `seed` upward."""
    capabilities = copy.deepcopy(task.capabilities)
    with random_streams.seed_global_generators(0), _open_instance(task, capabilities) as instance:
        yield from _iter_random_steps(task, instance, capabilities, seed)


def _open_instance(task: Task, capabilities: EnvCapabilities) -> closing[EnvInstance]:
    return closing(EnvInstance(task, capabilities.global_generators))


def _check_user_env(task: Task, capabilities: EnvCapabilities) -> None:
    _reject_running_statistics(task.sample)
    _check_first_episode(task, capabilities)
    if task.is_vector:
        with random_streams.seed_global_generators(0):
            _check_sub_envs(task, capabilities)
    if getattr(task.sample.unwrapped.spec, "nondeterministic", False):
        capabilities.is_single_instance = True
    else:
        with random_streams.seed_global_generators(0):
            _compare_instances(task, capabilities)


def _reject_running_statistics(env: Env) -> None:
    for member in list_members(list_layers(env)):
        if getattr(member, "__dict__", {}).get(RUNNING_STATISTICS_ATTRIBUTE) is True:
            raise InterfaceError(f"{type(member).__name__} {RUNNING_STATISTICS_MESSAGE}")


def _check_first_episode(task: Task, capabilities: EnvCapabilities) -> None:
    """Validate one whole episode, and detect which global generators it draws from."""
    generators = random_streams.get_global_generators()
    deadline = time.monotonic() + MAX_EPISODE_SECONDS
    with closing(EnvInstance(task, ())) as instance, random_streams.seed_global_generators(0):
        initial_states = {
            name: random_streams.get_state(generator) for name, generator in generators.items()
        }
        steps = _iter_random_steps(task, instance, capabilities, max_steps=MAX_EPISODE_STEPS)
        for step_index, (done, *_) in enumerate(steps):
            if step_index >= MAX_EPISODE_STEPS or time.monotonic() > deadline:
                break
            if done and step_index >= TRACE_STEPS:
                break
        advanced_names = {
            name
            for name, generator in generators.items()
            if random_streams.get_state(generator) != initial_states[name]
        }
    referenced_names = random_streams.find_used_generators(task.sample)
    capabilities.global_generators = advanced_names | referenced_names


def _check_sub_envs(task: Task, capabilities: EnvCapabilities) -> None:
    """Reject a vector environment whose episodes are random, but equal in all sub-environments."""
    with _open_instance(task, capabilities) as instance:
        adapter = instance.env
        assert isinstance(adapter, VectorAdapter)
        instance.reset(0)
        capabilities.is_tensor = adapter.boundary.device is not None
        # `_reject_running_statistics` cannot see sub-environments in other processes.
        if any(adapter.get_sub_env_values(RUNNING_STATISTICS_ATTRIBUTE) or ()):
            raise InterfaceError(f"a wrapper of its sub-environments {RUNNING_STATISTICS_MESSAGE}")
        if adapter.size <= 1:
            return
        traces = []
        for trace_index in range(CONFIRMATION_TRACE_COUNT):
            seed = trace_index * OTHER_SEED
            steps = _iter_random_steps(task, instance, capabilities, seed, action_seed=0)
            traces.append(list(islice(steps, TRACE_STEPS)))
            if not adapter.are_sub_envs_identical:
                return
            if len(traces) == 3 and _are_all_traces_close(traces):
                return  # The environment is deterministic.
    raise InterfaceError(
        "all sub-environments of the vector environment run the same episodes, which would count "
        "as independent; draw for each sub-environment separately, from self.np_random"
    )


def _compare_instances(task: Task, capabilities: EnvCapabilities) -> None:
    """Repeat the same seeds and actions, on the same instance and on a new one."""

    def record_traces(trace_count: int) -> list[Trace]:
        with _open_instance(task, capabilities) as instance:
            return [_record_timed_trace(task, instance, capabilities) for _ in range(trace_count)]

    with _open_instance(task, capabilities) as instance:
        traces = [_record_timed_trace(task, instance, capabilities)]
        shared_state = SharedState(task)  # The first trace has filled any cache that it needs.
        traces.append(_record_timed_trace(task, instance, capabilities))
        if not shared_state.matches(SharedState(task)):
            capabilities.single_process_reason = (
                "its episodes write to variables outside the environment"
            )
    other_traces = record_traces(1)
    capabilities.first_steps = traces[0][:FIRST_STEP_COUNT]
    is_reproducible = _are_all_traces_close(traces + other_traces)
    if not is_reproducible:
        traces = record_traces(CONFIRMATION_TRACE_COUNT)
        other_traces = record_traces(CONFIRMATION_TRACE_COUNT)
        is_reproducible = _check_reproducibility(traces, other_traces)
    if not is_reproducible:
        logger.info("%s does not follow its seed, so its episodes cannot be repeated", task.name)
        # Every forked worker would continue from the same state of the unseeded generator.
        capabilities.single_process_reason = "it does not follow its seed"
    if not capabilities.is_single_instance:
        isolated_traces = traces[:1] if is_reproducible else traces + other_traces
        capabilities.is_single_instance = _detect_interference(task, capabilities, isolated_traces)


def _check_reproducibility(traces: list[Trace], other_traces: list[Trace]) -> bool:
    """Return whether each of two instances repeats its trace, and reject invalid differences."""
    # The first trace is skipped, since a simulator can keep state from the previous episode.
    if _are_all_traces_close(traces[1:]) and _are_all_traces_close(other_traces[1:]):
        if not _are_traces_close(traces[1], other_traces[1]):
            raise InterfaceError(
                "two instances are different environments, though each is reproducible; seed what "
                "the constructor draws, or draw it in reset from self.np_random"
            )
        return True
    if all(_are_traces_close(*pair) for pair in zip(traces, other_traces, strict=True)):
        raise InterfaceError(
            "an episode depends on the previous ones, in the same way in every new instance, so "
            "runs would repeat each other whatever their seeds; draw from self.np_random, "
            "and keep no counter or running statistics across resets"
        )
    return False


def _detect_interference(
    task: Task, capabilities: EnvCapabilities, isolated_traces: list[Trace]
) -> bool:
    """Return whether values that all `isolated_traces` share change when a second instance runs."""
    with ExitStack() as stack:
        instance = stack.enter_context(_open_instance(task, capabilities))
        other_instance = stack.enter_context(_open_instance(task, capabilities))
        other_steps = _iter_random_steps(task, other_instance, capabilities, OTHER_SEED)
        list(islice(other_steps, 2))
        steps = islice(_iter_random_steps(task, instance, capabilities), TRACE_STEPS)
        try:
            interleaved_trace = [step for step, _ in zip(steps, other_steps, strict=False)]
        except Exception:  # Each instance ran without an error in isolation.
            return True
    flat_traces = (chain(*trace) for trace in (interleaved_trace, *isolated_traces))
    changed_count = sum(
        all(_is_close(expected, repeat) for repeat in repeats) and not _is_close(expected, actual)
        for actual, expected, *repeats in zip(*flat_traces, strict=False)
    )
    # In an environment that ignores its seed, a rare event may change a few values at random.
    return changed_count > (0 if len(isolated_traces) == 1 else TRACE_STEPS // 4)


def _iter_random_steps(
    task: Task,
    instance: EnvInstance,
    capabilities: EnvCapabilities,
    seed: int = 0,
    max_steps: int = TRACE_EPISODE_STEPS,
    action_seed: int | None = None,
) -> Iterator[StepRecord]:
    """Run episodes of random legal actions indefinitely, and update `capabilities` from them."""
    action_space = copy.deepcopy(task.action_space)
    action_space.seed(seed if action_seed is None else action_seed)
    action_counts = step_results.get_action_counts(task.action_space)
    env = instance.env

    def read_observation(observation: object, info: Mapping[str, object]) -> list[ArrayLike]:
        capabilities.info_keys.update(info)
        if not capabilities.mask_source:
            capabilities.mask_source = step_results.detect_mask_source(env, observation, info)
        conformed = step_results.conform_to_space(task.observation_space, observation)
        capabilities.needs_reshaping |= _has_wrong_shape(task.observation_space, observation)
        return step_results.list_leaves(conformed)

    for episode_seed in count(seed):
        with _explain_interface_errors("reset"):
            result = instance.reset(episode_seed)
        observation, info = step_results.read_reset(result)
        yield [False, 0.0, *read_observation(observation, info)]
        for step_count in range(1, max_steps + 1):
            capabilities.max_episode_length = max(capabilities.max_episode_length, step_count)
            if capabilities.mask_source:
                raw_mask = step_results.read_mask(capabilities.mask_source, env, observation, info)
                mask = step_results.validate_mask(raw_mask, action_counts)
                action = _sample_legal_action(action_space, mask, action_counts)
            else:
                action = action_space.sample()
            with _explain_interface_errors("step"):
                result = instance.step(action.item() if isinstance(action, np.integer) else action)
            observation, reward, terminated, truncated, info = step_results.read_step(result)
            cost = step_results.read_info_number("cost", info.get("cost"))
            capabilities.has_cost_free_step |= cost == 0
            yield [terminated or truncated, reward, *read_observation(observation, info)]
            if terminated or truncated:
                break


def _record_timed_trace(
    task: Task, instance: EnvInstance, capabilities: EnvCapabilities, length: int = TRACE_STEPS
) -> Trace:
    """Return the first `length` steps, and measure `step_seconds` and `observation_bytes`."""
    durations = []
    original_step = instance.step

    def time_step(action: object) -> RawResult:
        start_time = time.perf_counter()
        result = original_step(action)
        durations.append(time.perf_counter() - start_time)
        return result

    instance.step = time_step
    trace = list(islice(_iter_random_steps(task, instance, capabilities), length))
    instance.step = original_step
    capabilities.step_seconds = float(np.median(durations))
    capabilities.observation_bytes = sum(np.asarray(leaf).nbytes for leaf in trace[0][2:])
    return trace


@contextmanager
def _explain_interface_errors(method: str) -> Iterator[None]:
    """Explain the errors of the old Gym API, which a wrapper raises before `method` returns."""
    try:
        yield
    except (TypeError, ValueError) as error:
        *_, (innermost_frame, _line_number) = traceback.walk_tb(error.__traceback__)
        if innermost_frame.f_globals["__name__"].startswith(("gymnasium.", "zoo.")):
            if method == "reset" and "argument" in str(error):
                raise InterfaceError(
                    f"{error}; define it as reset(self, *, seed=None, options=None)"
                ) from None
            if "unpack" in str(error):
                raise InterfaceError(
                    f"{method} returned {error}; return {step_results.EXPECTED_RESULTS[method]}"
                ) from None
        raise


def _has_wrong_shape(space: spaces.Space[object], value: Any) -> bool:
    if isinstance(space, spaces.Dict):
        return any(_has_wrong_shape(subspace, value[key]) for key, subspace in space.items())
    if isinstance(space, spaces.Tuple):
        return any(_has_wrong_shape(*pair) for pair in zip(space, value, strict=False))
    return space.shape is not None and np.shape(value) != space.shape


def _sample_legal_action(space: Any, mask: Array, action_counts: list[int]) -> object:
    """Sample an action of a Discrete or MultiDiscrete `space` that `mask` allows."""
    component_masks = np.split(mask, np.cumsum(action_counts[:-1]))
    indices = [space.np_random.choice(allowed.nonzero()[0]) for allowed in component_masks]
    return (np.reshape(indices, space.shape) + space.start).astype(space.dtype)[()]


def _is_close(expected: ArrayLike, actual: ArrayLike) -> bool:
    if np.array_equal(expected, actual):
        return True
    if np.asarray(expected).dtype.kind != "f" or np.shape(expected) != np.shape(actual):
        return False
    tolerance = RELATIVE_TOLERANCE * np.nan_to_num(np.abs(expected)).max()
    return bool(np.allclose(expected, actual, rtol=0, atol=tolerance, equal_nan=True))


def _are_traces_close(expected: Trace, actual: Trace) -> bool:
    return all(_is_close(*pair) for pair in zip(chain(*expected), chain(*actual), strict=False))


def _are_all_traces_close(traces: Sequence[Trace]) -> bool:
    return all(_are_traces_close(traces[0], trace) for trace in traces[1:])
