"""Saving and loading a policy directory, which has `policy.json` and `weights.safetensors`."""

import hashlib
import json
import platform
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from gymnasium.spaces import flatdim

from zoo import files, plugins
from zoo.arrays import Array
from zoo.errors import InputError
from zoo.networks.settings import check_stored_weight_count, limit_weight_count
from zoo.policy import migrations, spaces
from zoo.policy.base import Policy, Risk
from zoo.policy.manifest import BUILT_IN_CLASSES, Manifest, report_damage
from zoo.policy.manifest import FORMAT as FORMAT
from zoo.policy.manifest import MANIFEST as MANIFEST
from zoo.policy.manifest import WEIGHTS as WEIGHTS
from zoo.policy.manifest import read_manifest as read_manifest
from zoo.policy.trust import TRUST_LEVELS, ImportGuard, Trust, get_trust_rank
from zoo.risk.parsing import find_import_path

# The classes from which a library's object must derive, by its role in the manifest.
EXPECTED_BASES = {
    "policy class": ("zoo.policy.base:Policy",),
    "torso": ("torch.nn:Module",),
    "risk": ("zoo.risk:RiskMeasure", "numpy:ufunc"),
}
# Bounds the size of a space by the stored weights. Only an image can have more elements than those.
MAX_ELEMENTS_PER_WEIGHT = 256


@cache
def get_library_versions() -> dict[str, str]:
    libraries = ("riskzoo", "torch", "lightning", "gymnasium", "mujoco", "numpy", "numba")
    return {"python": platform.python_version()} | {
        name: metadata.version(name) for name in libraries
    }


def _write_directory(directory: Path, manifest: Manifest, tensors: dict[str, Array]) -> None:
    weights = safetensors.numpy.save(tensors)
    files.write_bytes(directory / WEIGHTS, weights)
    # The manifest is written last, so its presence means that the policy is complete.
    files.write_json(
        directory / MANIFEST,
        manifest | {"format": FORMAT, "sha256": hashlib.sha256(weights).hexdigest()},
    )


def save_policy(policy: Policy, directory: Path | str, half_weights: bool = False) -> None:
    """Save a policy, replacing any that is already in `directory`.

    Args:
        policy: The policy. Its class must be importable in order to load it again.
        directory: Receives `policy.json` and `weights.safetensors`. It is created if necessary.
        half_weights: Whether to round a network's weight matrices to float16. They are loaded as
            float32.
    """
    manifest = {
        "format": FORMAT,
        "class": plugins.get_import_path(type(policy)),
        "observation_space": spaces.describe_space(policy.observation_space),
        "action_space": spaces.describe_space(policy.action_space),
        "config": policy.config(),
        "horizon": policy.horizon,
        "needs_mask": policy.needs_mask,
        "origin": policy.origin,
        "versions": get_library_versions(),
    }
    if policy.dataset_space is not None:
        manifest["dataset_space"] = spaces.describe_space(policy.dataset_space)
    tensors = policy.tensors()
    if half_weights:
        tensors |= {
            name: tensor.astype(np.float16)
            for name, tensor in tensors.items()
            if _is_weight_matrix(name, tensor)
        }
    _write_directory(Path(directory), manifest, tensors)


def _is_weight_matrix(name: str, tensor: Array) -> bool:
    return tensor.ndim > 1 and name.rpartition(".")[2].startswith("weight")


def pack_seeds(directories: Sequence[Path], output_directory: Path) -> None:
    """Combine policies that differ only in their seed, with tensors named `SEED/NAME`."""
    manifests = [read_manifest(directory) for directory in directories]
    tensors = {
        f"{manifest['origin']['seed']}/{name}": tensor
        for manifest, directory in zip(manifests, directories, strict=True)
        for name, tensor in _read_tensors(directory, manifest, "").items()
    }
    seeds = [manifest["origin"].pop("seed") for manifest in manifests]
    _write_directory(output_directory, {**manifests[0], "seeds": seeds}, tensors)


def _read_tensors(directory: Path, manifest: Manifest, prefix: str) -> dict[str, Array]:
    path = directory / WEIGHTS
    if not path.is_file():
        raise InputError(f"{directory} is damaged: it has no {WEIGHTS}")
    with report_damage(path):
        if manifest["sha256"] not in (None, hashlib.sha256(path.read_bytes()).hexdigest()):
            raise ValueError(f"its checksum is not the one in {MANIFEST}")
        with safetensors.safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            tensors = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
        for name, tensor in tensors.items():
            if not np.isfinite(tensor).all():
                raise ValueError(f"{name} holds NaN or infinity")
    return migrations.migrate_tensors(tensors) if manifest["format"] == 1 else tensors


def hash_policy(directory: Path) -> str:
    """Return the digest of a stored policy. Registries store it, so it must never change."""
    read_manifest(directory)
    # Hash the manifest as it is stored, without migration.
    manifest = files.read_json(directory / MANIFEST)
    keys = "kind", "class", "observation_space", "action_space", "blueprint", "config"
    definition = json.dumps([manifest[key] for key in keys if key in manifest], sort_keys=True)
    return hashlib.sha256(definition.encode() + (directory / WEIGHTS).read_bytes()).hexdigest()[:32]


def get_custom_references(manifest: Manifest) -> dict[str, str]:
    """List the import paths in a manifest that are not built in, apart from those of its task.

    Args:
        manifest: From `read_manifest`.

    Returns:
        Each path by its role, which is a key of `EXPECTED_BASES`.
    """
    config, policy_class = manifest["config"], manifest["class"]
    references = {} if policy_class in BUILT_IN_CLASSES else {"policy class": policy_class}
    if ":" in config.get("torso", ""):
        references["torso"] = config["torso"]
    if path := find_import_path(config.get("risk", "")):
        references["risk"] = path
    return references


def list_class_paths(directory: Path) -> list[str]:
    """Return the `module:Name` of everything that loading the policy imports."""
    manifest = read_manifest(directory)
    paths = manifest["class"], *get_custom_references(manifest).values()
    return list(dict.fromkeys(path.partition("(")[0] for path in paths))


def _check_trust(
    directory: Path, manifest: Manifest, overrides: dict[str, object], trusted: Trust
) -> None:
    for role, reference in get_custom_references(manifest).items():
        if role in overrides:
            continue
        alternative = "" if role == "policy class" else f"pass it as {role}"
        guard = ImportGuard(trusted, f"{directory} has the custom {role}", alternative)
        if not trusted:
            raise guard.build_error(reference)
        guard.check_reference(reference, EXPECTED_BASES[role])
    if manifest["class"] not in BUILT_IN_CLASSES:
        arguments = [
            value for key, value in manifest["config"].items() if key not in ("risk", "torso")
        ]
        ImportGuard(trusted, f"{directory} has the config value").check_arguments(arguments)


def _build_policy(manifest: Manifest, overrides: dict[str, object], weight_count: int) -> Policy:
    """Construct the policy. Built-in code allocates only in proportion to `weight_count`."""
    policy_class = plugins.resolve_import_path(manifest["class"])
    if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
        raise ValueError(f"{manifest['class']} is not a policy class")
    config = {key: overrides.get(key, value) for key, value in manifest["config"].items()}
    custom_roles = get_custom_references(manifest).keys() | overrides.keys()
    is_built_in = custom_roles <= {"risk"}
    max_size = MAX_ELEMENTS_PER_WEIGHT * weight_count if is_built_in else spaces.MAX_SIZE
    observation_space = spaces.rebuild_space(manifest["observation_space"], max_size)
    action_space = spaces.rebuild_space(manifest["action_space"], max_size)
    with limit_weight_count(weight_count if is_built_in else None):
        check_stored_weight_count(flatdim(action_space))
        policy = policy_class(observation_space, action_space, **config)
    if "dataset_space" in manifest:
        policy.dataset_space = spaces.rebuild_space(manifest["dataset_space"], max_size)
    policy.horizon = manifest["horizon"]
    policy.needs_mask = manifest["needs_mask"]
    return policy


def load_policy(
    path: Path | str,
    *,
    risk: Risk = None,
    torso: object = None,
    seed: int | None = None,
    trusted: Trust = False,
) -> Policy:
    """Load a policy directory.

    Args:
        path: The directory.
        risk: Replaces a quantile policy's measure.
        torso: The class of a custom torso.
        seed: Selects one policy from a directory of several. The default is the first.
        trusted: Which code the manifest may name. False allows only built-in classes; "project"
            adds your own modules, and classes of the expected base from known libraries; True
            allows any import and any call.

    Returns:
        The policy. It keeps `trusted`, which also applies to the environment that it names.
    """
    directory = Path(path)
    trusted = TRUST_LEVELS[get_trust_rank(trusted)]
    manifest = read_manifest(directory)
    seeds = manifest.get("seeds") or [manifest["origin"].get("seed")]
    if seed is not None and seed not in seeds:
        raise InputError(f"{directory} has no seed {seed}; its first is {seeds[0]}")
    seed = seeds[0] if seed is None else seed
    tensors = _read_tensors(directory, manifest, f"{seed}/" if "seeds" in manifest else "")
    arguments = {"risk": risk, "torso": torso}
    overrides = {key: value for key, value in arguments.items() if value is not None}
    weight_count = sum(tensor.size for tensor in tensors.values())
    with report_damage(directory / MANIFEST):
        if trusted is not True:
            _check_trust(directory, manifest, overrides, trusted)
        policy = _build_policy(manifest, overrides, weight_count)
    policy.origin = manifest["origin"] | {"seed": seed}
    policy.trusted = trusted
    with report_damage(directory / WEIGHTS):
        policy.load_tensors(tensors)
    return policy.with_risk(risk)
