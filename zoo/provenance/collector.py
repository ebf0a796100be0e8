"""Finds the sources of a result, from its settings and code and from the files that it opens."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from zoo import plugins
from zoo.policy import store
from zoo.provenance import behavior, digests, file_access
from zoo.provenance.fingerprint import Sources, compute_digest, get_source_name, to_json_value
from zoo.simulation.source import DataSource

if TYPE_CHECKING:
    from zoo.training.spec import RunSpec

REQUIRED_LIBRARIES = {"gymnasium", "lightning", "numpy", "torch", "ale_py", "minatar", "mujoco"}
# A module that uses one of these can import any other.
DYNAMIC_IMPORT_MODULES = {"importlib", "runpy", "pkgutil"}
URI_SCHEMES = ("models:/", "runs:/")
POLICY_KEYS = ("init", "behaviour")


def _iterate_strings(value: object) -> Iterator[str]:
    """Yield every string key and value of a nested structure."""
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_strings(item)
    elif isinstance(value, str):
        yield value


def _find_existing_paths(
    texts: Iterable[str], directory: Path, predicate: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield each of `texts` that, as a path relative to `directory`, satisfies `predicate`."""
    for text in texts:
        with suppress(OSError, ValueError, RuntimeError):  # text that cannot be a path
            if text.strip("./") and predicate(path := directory / Path(text).expanduser()):
                yield path


class SourceCollector:
    """Collects the sources of a result, starting from its settings."""

    def __init__(self, *components: str) -> None:
        self.components = set(components)  # of riskzoo, which count by their behavior versions
        self.modules: dict[str, Path | None] = {}  # the user's; None for one that is missing
        self.names: set[str] = set()  # the sources that are not modules or components
        self._has_dynamic_imports = False
        self._output_directory: Path | None = None

    @classmethod
    def from_run(cls, spec: RunSpec) -> SourceCollector:
        return cls().add_run(spec)

    def add_run(self, spec: RunSpec) -> SourceCollector:
        description = spec.describe()
        self.add_task(spec.task)
        self.add_settings(
            [spec.agent_class, spec.data_class, description["agent"], description["data"]]
        )
        self.add_settings([description["name"]] if ":" in description["name"] else [])
        self.add_settings(to_json_value(dict(spec.trainer)))
        for key in POLICY_KEYS:
            reference = getattr(spec, key, None) or getattr(spec.agent, key, None)
            if isinstance(reference, str | Path) and reference != "uniform":
                if plugins.is_import_path(str(reference)):
                    self.add_settings(reference)
                else:
                    self.names.add(f"policy:{reference}")
        return self

    def add_task(self, task: DataSource) -> None:
        if task.is_dataset:
            return
        description = to_json_value(task.describe())
        self.add_settings([task.name] if ":" in task.name else [])
        keywords = [description["keywords"], description["wrappers"]]
        layer: Any = task.sample
        if env_spec := gymnasium.registry.get(getattr(layer.unwrapped.spec, "id", "")):
            keywords.append(to_json_value(env_spec.kwargs))
            self.add_settings(to_json_value(env_spec.entry_point))
            if env_spec.id not in behavior.ENTRY_POINTS:
                self.names.add(f"task:{env_spec.id}")
        while layer is not None:
            self.add_settings([plugins.get_import_path(type(layer))])
            layer = layer.env if isinstance(layer, gymnasium.Wrapper) else None
        self.add_settings(keywords)
        self._add_paths(_iterate_strings(keywords), Path(), Path.is_dir)

    def add_policy(self, reference: str) -> None:
        """Add a policy directory, a registry URI or `my_module:function`."""
        if reference.startswith(URI_SCHEMES) or Path(reference, store.MANIFEST).is_file():
            self.names.add(f"policy:{reference}")
        else:
            self.add_settings(reference)

    def add_settings(self, value: object) -> None:
        """Add every `my_module:Name` and every file that the nested settings in `value` name."""
        texts = list(_iterate_strings(value))
        self._add_paths(texts, Path(), Path.is_file)
        for text in texts:
            for match in digests.IMPORT_PATH.finditer(text):
                name = text[match.end() :].partition("(")[0].partition(".")[0]
                if match[1].startswith("zoo."):
                    self._add_module(f"{match[1]}.{name}")
                elif match[1] == "__main__" and not digests.locate_module("__main__"):
                    self.names.add(f"object:{name}")
                elif match[1] in sys.modules or digests.locate_module(match[1]):
                    self._add_module(match[1], is_named=True)

    def _add_module(self, name: str, is_named: bool = False) -> None:
        """Add a module and its imports.

        An installed package is added only if a setting names it and riskzoo does not require it.
        """
        root_package = name.partition(".")[0]
        if root_package == "zoo":
            self.components |= behavior.find_components(name)
        if (
            root_package in ("zoo", *REQUIRED_LIBRARIES)
            or root_package in sys.stdlib_module_names
            or name in self.modules
        ):
            return
        if parent := name.rpartition(".")[0]:
            self._add_module(parent, is_named)
        if (path := digests.locate_module(name)) is None:
            # A missing module is a source too, since it may be created later.
            if not (parent or name in sys.modules):
                self.modules[name] = None
            return
        if digests.is_installed(str(path)) and not (is_named or self.modules.get(root_package)):
            return
        self.modules[name] = path
        if path.suffix == ".py":
            package = name if path.stem == "__init__" else parent
            self._add_references(digests.parse_module(path.read_bytes()), package, path.parent)

    def _add_references(self, source: digests.ParsedModule, package: str, directory: Path) -> None:
        """Add the modules, environments and files that the code in `source` names."""
        for name in source.imports:
            if level := len(name) - len(name.lstrip(".")):
                name = f"{package.rsplit('.', level - 1)[0]}.{name[level:]}"
            self._add_module(name.removesuffix(".*"))
        for text in source.strings:
            module = text.partition(":")[0]
            if module.startswith("zoo.") or _is_user_module(module):
                self._add_module(module)
        self.components |= source.strings & behavior.ENTRY_POINTS.keys()
        self._has_dynamic_imports |= any(
            name.partition(".")[0] in DYNAMIC_IMPORT_MODULES for name in source.imports
        )
        # Files that C code opens, or that were read before the audit hook was installed.
        for base in {Path.cwd(), directory}:
            for parent in base, *_find_existing_paths(source.strings, base, Path.is_dir):
                self._add_paths(source.strings, parent, Path.is_file)

    def _add_paths(
        self, texts: Iterable[str], directory: Path, predicate: Callable[[Path], bool]
    ) -> None:
        self.names.update(map(get_source_name, _find_existing_paths(texts, directory, predicate)))

    def exclude_directory(self, output_directory: Path) -> SourceCollector:
        """Exclude the result's `output_directory` from its sources, even if a setting names it."""
        self._output_directory = output_directory.absolute()
        return self

    def _is_output(self, name: str) -> bool:
        source_type, _, path = name.partition(":")
        output = self._output_directory
        if output is None or source_type not in ("file", "listing"):
            return False
        absolute_path = Path(path).absolute()
        is_inside = absolute_path.is_relative_to(output) and not Path.cwd().is_relative_to(output)
        return is_inside or output.is_relative_to(absolute_path)

    def hash_code(self) -> Sources:
        """Return the digests of the components and modules, without running any of them."""
        names = [f"behavior:{component}" for component in self.components]
        names += [f"module:{name}" for name in self.modules]
        return {name: compute_digest(name) for name in sorted(names)}

    @property
    def has_user_sources(self) -> bool:
        """Whether the result depends on any code or data outside riskzoo."""
        return any(not name.startswith("task:") for name in (*self.modules, *self.names))

    def _collect_current_sources(self) -> tuple[Sources, set[Path]]:
        """Return the sources, with the files that the modules have read, and the paths written."""
        for name in list(sys.modules) if self._has_dynamic_imports else ():
            if not name.endswith("main__") and _is_user_module(name, is_loaded=True):
                self._add_module(name)
        sources = self.hash_code()
        sources |= {name: compute_digest(name) for name in self.names if not self._is_output(name)}
        written_paths = set()
        is_notebook = any(name.startswith("object:") for name in self.names)
        for module in [*self.modules, "__main__"] if is_notebook else list(self.modules):
            if (path := self.modules.get(module)) in file_access.module_digests:
                sources[f"module:{module}"] = file_access.module_digests[path]
            for access, digest in list(file_access.by_module[module].items()):
                if access.mode == "written":
                    written_paths.add(access.path)
                elif self._is_source(access):
                    name = get_source_name(access.path, access.mode)
                    sources[name] = digest or compute_digest(name)
        return sources, written_paths

    def _is_source(self, access: file_access.Access) -> bool:
        if self._is_output(get_source_name(access.path)):
            return False
        if access.mode == "listing":  # each result adds to the working directory
            return not Path.cwd().is_relative_to(access.path)
        return access.path not in self.modules.values() and not access.path.is_dir()

    @contextmanager
    def track_sources(
        self, on_change: Callable[[Mapping[str, str | None]], None] = lambda changes: None
    ) -> Iterator[Sources]:
        """Yield the sources, and keep adding the files that the environment or user code reads.

        A file that this code writes is an output, so it is removed. `on_change` receives the
        digests of added sources, and None for removed ones.
        """
        sources, written_paths = self._collect_current_sources()
        handled_accesses: set[file_access.Access] = set()
        output_names: set[str] = set()

        def handle_access(access: file_access.Access) -> None:
            if access in handled_accesses:
                return
            handled_accesses.add(access)
            if access.mode == "written":
                path = access.path
                directories = [] if path.is_dir() else [path.parent]
                names = {
                    get_source_name(written_path, source_type)
                    for written_path in (path, *directories)
                    for source_type in ("file", "listing")
                }
                output_names.update(names)
                if removed := {name: None for name in names if sources.pop(name, None)}:
                    on_change(removed)
            elif self._is_source(access):
                name = get_source_name(access.path, access.mode)
                if name not in sources and name not in output_names:
                    sources[name] = compute_digest(name)
                    on_change({name: sources[name]})

        for path in written_paths:
            handle_access(file_access.Access("written", path))
        on_change(sources)
        file_access.listeners.append(handle_access)
        try:
            yield sources
        finally:
            file_access.listeners.remove(handle_access)


def _is_user_module(name: str, is_loaded: bool = False) -> bool:
    if not all(segment.isidentifier() for segment in name.split(".")) or name == "__main__":
        return False
    if is_loaded:
        filename = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        return (
            isinstance(filename, str) and not digests.is_installed(filename) and name[:4] != "zoo."
        )
    return bool((path := digests.locate_module(name)) and not digests.is_installed(str(path)))
