"""Detecting whether DVC was forced to run this stage, which it does not tell its stages."""

import os
import re

import psutil

FORCE_OPTION = re.compile(r"--force(-downstream)?|-[qvsimpPRk]*f[qvsimpPRk]*")


def is_forced() -> bool:
    stage_name = os.environ.get("DVC_STAGE")
    if not stage_name:
        return False
    for parent in psutil.Process().parents():
        try:
            arguments = parent.cmdline()
        except psutil.Error:
            break
        if "repro" in arguments or ("exp" in arguments and "run" in arguments):
            return any(map(FORCE_OPTION.fullmatch, arguments))
    # DVC's queue or its Python API started the stage. If nothing has changed, it was forced.
    from dvc.repo import Repo  # type: ignore[import-untyped]

    with Repo() as repo:
        stage = repo.stage.get_target(stage_name)
        return not any(path.changed_checksum() for path in (*stage.deps, *stage.outs))
