"""Migrating stored policies from format 1 to format 2."""

import re
from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Box

from zoo.policy import spaces

CLASSES_BY_KIND = {
    "linear": "zoo.agents.linear.policy:LinearPolicy",
    "actor": "zoo.agents.ppo.policy:ActorPolicy",
    "quantile": "zoo.agents.quantile.policy:QuantilePolicy",
    "threshold": "zoo.agents.quantile.static_policy:ThresholdPolicy",
}
# The first component of their observation counts the steps, so its bound gives the horizon.
STEP_COUNTING_ENVS = {
    f"zoo/{name}-v0" for name in ("Diagnosis", "Maintenance", "Portfolio", "TwoFlips")
}
MAX_STEP_COUNTING_OBSERVATION_SIZE = 1000


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Convert a manifest of format 1, which has no checksum, no horizon and no action masks."""
    manifest = dict(manifest)
    task = manifest["origin"]["task"]
    horizon = None
    if task["env"] in STEP_COUNTING_ENVS and not task.get("wrappers"):
        space = spaces.rebuild_space(
            manifest["observation_space"], MAX_STEP_COUNTING_OBSERVATION_SIZE
        )
        if not (isinstance(space, Box) and space.high.size):
            raise ValueError(f"{task['env']} has no observations in {space}")
        horizon = int(space.high.flat[0]) + 1
    renamed = {"class": CLASSES_BY_KIND[manifest.pop("kind")], "config": manifest.pop("blueprint")}
    return manifest | renamed | {"horizon": horizon, "needs_mask": False, "sha256": None}


def migrate_tensors[Value](tensors: Mapping[str, Value]) -> dict[str, Value]:
    """Convert the tensor names of format 1."""
    return {
        re.sub(r"^(actor\.)?law\.", r"\1distribution.", name): tensor
        for name, tensor in tensors.items()
    }
