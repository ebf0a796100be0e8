"""Imports the code that a model carries, apart from every other module of the process.

The carried modules live in a package of their own, named after their content, and their imports
of each other are led there. So they neither see nor shadow an installed `zoo`, or those of another
model. This file is also the start of each model's script, so it imports nothing of `zoo`.
"""

import builtins
import hashlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import types
import warnings
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any


class CarriedCode(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """The modules in a zip archive. Packages named in `installed` come from the process instead."""

    def __init__(self, archive: Path, installed: Collection[str] = ()) -> None:
        with zipfile.ZipFile(archive) as opened:
            sources = {name: opened.read(name) for name in opened.namelist()}
        self.roots = {name.split("/")[0].removesuffix(".py") for name in sources} - set(installed)
        content = archive.read_bytes() + repr(sorted(installed)).encode()
        self.package = f"_carried_{hashlib.sha256(content).hexdigest()[:16]}"
        self.sources = {f"{self.package}/{name}": source for name, source in sources.items()}
        self.sources[f"{self.package}/__init__.py"] = b""
        self.importlib = types.ModuleType("importlib")
        vars(self.importlib).update(
            import_module=self.import_module, __getattr__=lambda name: getattr(importlib, name)
        )
        if self.package not in sys.modules:
            sys.meta_path.insert(0, self)
            importlib.import_module(self.package)

    def carries(self, name: str) -> bool:
        return name.partition(".")[0] in self.roots

    def import_module(self, name: str, package: str | None = None) -> types.ModuleType:
        name = importlib.util.resolve_name(name, package)
        return importlib.import_module(f"{self.package}.{name}" if self.carries(name) else name)

    def _import(
        self, name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        """What an import statement does in a carried module."""
        if level == 0 and self.carries(name):
            module = builtins.__import__(f"{self.package}.{name}", scope, local, fromlist)
            return module if fromlist else self.import_module(name.partition(".")[0])
        module = builtins.__import__(name, scope, local, fromlist, level)
        return self.importlib if module is importlib else module

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if self.get_filename(fullname) in self.sources:
            return importlib.util.spec_from_loader(fullname, self)
        return None

    def get_filename(self, fullname: str) -> str:
        stem = fullname.replace(".", "/")
        return f"{stem}.py" if f"{stem}.py" in self.sources else f"{stem}/__init__.py"

    def get_data(self, path: str) -> bytes:
        if path not in self.sources:
            raise FileNotFoundError(path)
        return self.sources[path]

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # A user's module may register its task, which must not replace the one of the process.
        tasks = importlib.import_module("gymnasium").registry
        before = dict(tasks)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            super().exec_module(module)
        tasks.update(before)


import mlflow

code = CarriedCode(Path(__file__).parent / "artifacts" / "code.zip")
mlflow.models.set_model(code.import_module("zoo.tracking.pyfunc").PolicyModel(trusted=True))
