"""The code and processor that trained a run. They are written once, and never make it stale."""

import hashlib
from functools import cache

from zoo.provenance.fingerprint import PACKAGE_DIRECTORY


@cache
def hash_package() -> str:
    """Return a digest of riskzoo's source files, which identifies code that has no commit."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def get_provenance() -> dict[str, str]:
    """Return the entries of `run.json` that identify riskzoo's source and the processor."""
    import torch

    return {"source_digest": hash_package(), "processor": torch.cpu.get_capabilities()["cpu_name"]}
