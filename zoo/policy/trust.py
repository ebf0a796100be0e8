"""Which import paths in a stored policy may be imported and called.

`trusted=False` allows only the classes of riskzoo and Gymnasium. `trusted="project"`, the default
of the commands, adds the user's own code, and classes of the expected base from known libraries.
`trusted=True` allows everything.
"""

import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from operator import attrgetter
from pathlib import Path
from typing import Literal

from zoo import plugins
from zoo.errors import InputError
from zoo.policy.manifest import MANIFEST, WEIGHTS

Trust = bool | Literal["project"]
TRUST_LEVELS: tuple[Trust, ...] = (False, "project", True)  # in ascending order

# These and their submodules may be imported at every level.
BUILT_IN_MODULES = ("zoo.envs", "zoo.risk", "gymnasium.envs", "gymnasium.wrappers")
# These may be imported at the level "project", without their submodules.
KNOWN_MODULES = ("ale_py", "numpy", "torch.nn")
# Neither the user's code nor a known library, wherever they are installed.
RESERVED_PACKAGES = {"zoo", "gymnasium", *sys.stdlib_module_names}
ENV_BASES = ("gymnasium:Env", "gymnasium.vector:VectorEnv")
FILE_WRITING_CLASSES = ("RecordVideo",)  # which would write to a path that the manifest chooses
DOTTED_NAME = r"(?!__)[^\W\d]\w*(?:\.(?!__)[^\W\d]\w*)*"
ENV_LIBRARY_REQUIREMENT = re.compile(r"(gymnasium|riskzoo)\b(?!.*\bextra\b)", re.IGNORECASE)


def get_trust_rank(trusted: Trust) -> int:
    """Order the values of `trusted`.

    Args:
        trusted: False, "project" or True. Any other value raises `InputError`.

    Returns:
        0, 1 or 2; a higher rank allows more.
    """
    if trusted not in TRUST_LEVELS:
        raise InputError(f'trusted is False, "project" or True, not {trusted!r}')
    return TRUST_LEVELS.index(trusted)


@dataclass(frozen=True)
class ImportGuard:
    """Raises `InputError` for a stored string that `trusted` does not allow.

    Attributes:
        trusted: False or "project".
        description: What the string is, as "run has the custom torso".
        alternative: A remedy that needs no trust, as "pass it as torso".
    """

    trusted: Trust
    description: str
    alternative: str = ""

    def build_error(self, reference: str, reason: str = "") -> InputError:
        """Return the error that rejects `reference`, with `reason` and the remedies."""
        hint = "" if self.trusted else '; trusted="project" allows your own code'
        return InputError(
            f"{self.description} {reference:.200}{reason and f', {reason}'}; "
            f"{self.alternative and f'{self.alternative}, or '}if you trust the policy to run any "
            f"code, allow it with trusted=True (--trusted){hint}"
        )

    def check_module(self, module_name: str, reference: str) -> None:
        """Check that `module_name`, which `reference` names, may be imported. Imports nothing."""
        if not re.fullmatch(f"__main__|{DOTTED_NAME}", module_name):
            raise self.build_error(reference, "which is not a plain import path")
        if _is_built_in_module(module_name):
            return
        if not self.trusted:
            raise self.build_error(reference, "which is not built in")
        package = module_name.partition(".")[0]
        if package != "__main__" and plugins.find_module_spec(package) is None:
            raise InputError(
                f"cannot import '{module_name}' for {reference:.200}: it is neither installed nor "
                "in the working directory"
            )
        locations = [path for path in plugins.find_locations(package) if not _is_installed(path)]
        if any(map(_overlaps_policy_directory, locations)):
            raise self.build_error(reference, "whose module is stored together with a policy")
        if not (_is_project_module(module_name) or _is_known_library(module_name)):
            raise self.build_error(reference, "whose module is not part of your project")

    def check_reference(self, reference: str, bases: Sequence[str]) -> None:
        """Check that `module:Name` or `module:Name(literals)` may be called.

        Args:
            reference: The stored import path. Its module is imported only if that is allowed.
            bases: Import paths of the classes from which a library's object must derive.
        """
        path, parenthesis, arguments = reference.partition("(")
        module_name, _, name = path.partition(":")
        self.check_module(module_name, reference)
        if not _is_plain_name(module_name, name) or (parenthesis and not self.trusted):
            raise self.build_error(reference, "which is not a plain import path")
        self._check_target(plugins.resolve_import_path(path), reference, bases)
        if parenthesis:
            self.check_arguments(plugins.parse_arguments(reference, parenthesis + arguments))

    def check_arguments(self, arguments: object) -> None:
        """Check every import path in stored arguments, since their receiver may resolve it.

        Args:
            arguments: Nested lists and mappings. A string counts as an import path if it has the
                form `module:name` or `module.name`, and that module exists.
        """
        for text in _iterate_strings(arguments):
            if not (path := _split_import_path(text)):
                continue
            module_name, name = path
            self.check_module(module_name, text)
            if not _is_plain_name(module_name, name):
                raise self.build_error(text, "which is not a plain import path")
            # train.csv is more likely a file name than a reason to run train.py.
            if ":" not in text and "." not in name and module_name not in sys.modules:
                continue
            module = plugins.import_module(module_name)
            with suppress(AttributeError):  # an environment's id, or text that resembles a path
                self._check_target(attrgetter(name)(module), text, ENV_BASES)

    def _check_target(self, target: object, reference: str, bases: Sequence[str]) -> None:
        """Check `target` by its defining module, since a module also exposes what it imports."""
        while isinstance(target, partial):
            target = target.func
        defining_module = str(getattr(target, "__module__", None) or type(target).__module__)
        if self.trusted and _is_project_module(defining_module):
            return
        target_class = target if isinstance(target, type) else type(target)
        if not issubclass(target_class, tuple(map(plugins.resolve_import_path, bases))):
            expected = " or ".join(base.replace(":", ".") for base in bases)
            raise self.build_error(reference, f"which is neither your own code nor a {expected}")
        if target_class.__name__ in FILE_WRITING_CLASSES:
            raise self.build_error(reference, "which writes files")


def _is_built_in_module(module_name: str) -> bool:
    return f"{module_name}.".startswith(tuple(f"{name}." for name in BUILT_IN_MODULES))


def _is_plain_name(module_name: str, name: str) -> bool:
    """Return whether `name` is safe to resolve in `module_name`.

    Attribute access in a library can trigger imports, so there a dot may only follow a submodule.
    """
    if not re.fullmatch(DOTTED_NAME, name):
        return False
    if "." not in name or _is_project_module(module_name):
        return True
    return plugins.find_module_spec(f"{module_name}.{name.rpartition('.')[0]}") is not None


def _overlaps_policy_directory(location: Path) -> bool:
    """Return whether a module is in a policy directory, or is a package with one inside it."""
    manifests = location.rglob(MANIFEST, case_sensitive=False) if location.is_dir() else ()
    directories = [*location.parents, *(manifest.parent for manifest in manifests)]
    return any((path / MANIFEST).exists() and (path / WEIGHTS).exists() for path in directories)


def _is_installed(location: Path) -> bool:
    in_standard_library = location.is_relative_to(sysconfig.get_path("stdlib"))
    return in_standard_library or bool({"site-packages", "dist-packages"} & set(location.parts))


def _is_project_module(module_name: str) -> bool:
    """Return whether the module is in the working directory, on PYTHONPATH or editable."""
    package = module_name.partition(".")[0]
    if package == "__main__":
        return True
    if package in RESERVED_PACKAGES:
        return False
    locations = plugins.find_locations(package)
    return bool(locations) and not any(map(_is_installed, locations))


def _is_known_library(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    if module_name in KNOWN_MODULES:
        return True
    if package in RESERVED_PACKAGES:
        return False
    return any(
        ENV_LIBRARY_REQUIREMENT.match(requirement)
        for distribution in plugins.find_distributions(package)
        for requirement in metadata.requires(distribution) or ()
    )


def _iterate_strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, Mapping):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple | set):
            pending += item


def _split_import_path(text: str) -> tuple[str, str] | None:
    """Return the module and the attribute that `text` names, or None if it names no module."""
    if not (match := re.match(r"\s*(\w+(?:\.\w+)*)\s*(?::\s*([^\W\d][\w.]*)|$)", text)):
        return None
    parts, attribute = match[1].split("."), match[2]
    if not attribute and (len(parts) == 1 or Path(text).exists()):
        return None
    module_path = None
    for length in range(1, len(parts) + bool(attribute)):
        if (spec := plugins.find_module_spec(".".join(parts[:length]))) is None:
            break
        if spec.origin:  # a directory without __init__.py, as `data` in data.csv, has no code
            module_path = ".".join(parts[:length]), ".".join(parts[length:])
    if attribute and (module_path or plugins.find_module_spec(parts[0])):
        return match[1], attribute
    return module_path
