"""Seeds the random generators that an environment uses besides `np_random`, for each episode."""

import inspect
import random
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from zoo.internals.environments import NUMPY_GLOBAL_GENERATOR
from zoo.simulation import code_analysis
from zoo.simulation.introspection import Env, list_layers, list_members, list_user_classes

if TYPE_CHECKING:
    import torch

type RandomGenerator = np.random.Generator | np.random.RandomState | random.Random | torch.Generator

_np_random: Any = np.random  # Its stubs lack `get_bit_generator` and `set_bit_generator`.
TORCH_SAMPLING_PREFIXES = (
    "rand",
    "normal",
    "bernoulli",
    "multinomial",
    "poisson",
    "torch.distributions",
)


def get_global_generators() -> dict[str, RandomGenerator]:
    """Return the generators behind `np.random`, `random` and, if it is imported, torch."""
    generators: dict[str, RandomGenerator] = {
        "numpy": NUMPY_GLOBAL_GENERATOR,
        "random": random.random.__self__,  # type: ignore[attr-defined]
    }
    if torch_module := sys.modules.get("torch"):
        generators["torch"] = torch_module.default_generator
    return generators


def _is_seedable_generator(value: object) -> TypeGuard[RandomGenerator]:
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return not isinstance(value, random.SystemRandom)
    torch_module = sys.modules.get("torch")
    return torch_module is not None and isinstance(value, torch_module.Generator)


def _select_non_global_generators(values: Iterable[object]) -> list[RandomGenerator]:
    global_generators = list(get_global_generators().values())
    return [
        value
        for value in values
        if _is_seedable_generator(value) and value not in global_generators
    ]


def find_instance_generators(env: Env) -> list[RandomGenerator]:
    """Return the generators that this instance of an environment holds in its attributes."""
    return _select_non_global_generators(list_members(list_layers(env)))


def find_module_generators(env: Env) -> list[RandomGenerator]:
    """Return the generators that all instances share through a class or its module."""
    classes = list_user_classes(env)
    roots = [value for cls in classes for value in vars(cls).values()]
    for function in code_analysis.find_reachable_functions(classes):
        roots += code_analysis.iter_referenced_values(function)
    return _select_non_global_generators(list_members(roots, depth=1))


def find_used_generators(env: Env) -> set[str]:
    """Return the keys of `get_global_generators` that the user's code may draw from."""
    used_names = set()
    for function in code_analysis.find_reachable_functions(list_user_classes(env)):
        if "rvs" in function.__code__.co_names:  # SciPy's distributions draw from NumPy.
            used_names.add("numpy")
        values = list(code_analysis.iter_referenced_values(function))
        owners = [getattr(value, "__self__", None) for value in values if inspect.isroutine(value)]
        for name, generator in get_global_generators().items():
            if any(owner is generator for owner in owners):
                used_names.add(name)
        names = [str(getattr(value, "__name__", "")) for value in values]
        if "torch" in names and any(name.startswith(TORCH_SAMPLING_PREFIXES) for name in names):
            used_names.add("torch")
    return used_names


def get_state(generator: RandomGenerator) -> object:
    """Return the state of `generator`, in a form that `==` can compare."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state(legacy=False)
        if "key" in state["state"]:
            state["state"]["key"] = state["state"]["key"].tolist()  # A list restores much faster.
        return state
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state().numpy().tobytes()


def _set_state(generator: RandomGenerator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        torch_module = sys.modules["torch"]
        generator.set_state(torch_module.frombuffer(bytearray(state), dtype=torch_module.uint8))


def _set_states(generators: list[RandomGenerator], states: list[object]) -> None:
    for generator, state in zip(generators, states, strict=True):
        _set_state(generator, state)


def reseed_generators(generators: Sequence[RandomGenerator], seed: int, spawn_key: int = 0) -> None:
    """Seed each generator in place with an independent stream of `seed` and `spawn_key`."""
    if not generators:
        return
    seeds = np.random.SeedSequence(seed, spawn_key=(spawn_key,)).generate_state(len(generators))
    for generator, child_seed in zip(generators, seeds.tolist(), strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(child_seed).state
        elif isinstance(generator, np.random.RandomState | random.Random):
            generator.seed(child_seed)
        else:
            generator.manual_seed(child_seed)


class PreservedGenerators:
    """A reusable context that restores the global generators in `names` on exit."""

    def __init__(self, names: Collection[str]) -> None:
        self._includes_numpy = "numpy" in names
        generators = get_global_generators()
        self._copied_generators = [generators[name] for name in names if name != "numpy"]

    def __enter__(self) -> None:
        if self._includes_numpy:
            self._bit_generator = _np_random.get_bit_generator()
            self._numpy_state = NUMPY_GLOBAL_GENERATOR.get_state(legacy=False)
        if self._copied_generators:
            self._states = list(map(get_state, self._copied_generators))

    def __exit__(self, *exc_info: object) -> None:
        if self._includes_numpy:
            _np_random.set_bit_generator(self._bit_generator)
            if self._numpy_state["has_gauss"]:  # `set_bit_generator` drops a cached normal draw.
                NUMPY_GLOBAL_GENERATOR.set_state(self._numpy_state)
        if self._copied_generators:
            _set_states(self._copied_generators, self._states)


class PrivateStreams:
    """Private states of shared generators: each `with` block resumes where the last one ended.

    On exit, non-global generators are restored. Global ones are not, so that one enclosing
    `PreservedGenerators` can restore them after the blocks of many instances.
    """

    def __init__(self, generators: Iterable[RandomGenerator], seed: int = 0) -> None:
        self.generators = list(generators)
        # Copying NumPy's global state is slow, but swapping its bit generator is fast.
        includes_numpy = NUMPY_GLOBAL_GENERATOR in self.generators
        self._bit_generator = np.random.MT19937(0) if includes_numpy else None
        self._copied_generators = [
            generator for generator in self.generators if generator is not NUMPY_GLOBAL_GENERATOR
        ]
        self._non_global_generators = _select_non_global_generators(self.generators)
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Make the next `with` block start the streams from `seed`."""
        self._seed = seed
        self._private_states: list[object] | None = None

    def __enter__(self) -> None:
        if self._bit_generator:
            _np_random.set_bit_generator(self._bit_generator)
        if self._non_global_generators:
            self._outer_states = list(map(get_state, self._non_global_generators))
        if self._private_states is None:
            reseed_generators(self.generators, self._seed, spawn_key=1)
            self._private_states = []
        elif self._private_states:
            _set_states(self._copied_generators, self._private_states)

    def __exit__(self, *exc_info: object) -> None:
        if self._copied_generators:
            self._private_states = list(map(get_state, self._copied_generators))
        if self._non_global_generators:
            _set_states(self._non_global_generators, self._outer_states)


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of NumPy, Python and torch, and restore them on exit."""
    generators = get_global_generators()
    with PreservedGenerators(generators), PrivateStreams(generators.values(), seed):
        yield
