"""Reading and validating `policy.json`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import safetensors
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from zoo import files
from zoo.errors import InputError
from zoo.policy import migrations
from zoo.policy.features import MAX_FEATURES

type Manifest = dict[str, Any]  # the content of `policy.json`

FORMAT = 2
MANIFEST = "policy.json"
WEIGHTS = "weights.safetensors"
BUILT_IN_CLASSES = (
    "zoo.agents.dsac.policy:SquashedObjectivePolicy",
    "zoo.agents.dsac.policy:SquashedPolicy",
    "zoo.agents.linear.policy:LinearPolicy",
    "zoo.agents.ppo.policy:ActorPolicy",
    "zoo.agents.ppo.policy:ObjectivePolicy",
    "zoo.agents.quantile.policy:QuantilePolicy",
    "zoo.agents.quantile.static_policy:ThresholdPolicy",
)


class _Schema(BaseModel):
    """Validates the keys that it declares. A default only makes its key optional."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _LogKeysSchema(_Schema):
    observations: list[str] = []


class _TaskSchema(_Schema):
    env: str
    keywords: dict[str, Any] = {}
    wrappers: list[str | dict[str, dict[str, Any] | None]] = []
    log_keys: _LogKeysSchema | None = None


class _SplitSchema(_Schema):
    digest: str
    samples: list[Annotated[str, Field(pattern="^[0-9a-f]{1,16}$")]]
    held_out: float = Field(ge=0, le=1)
    seed: NonNegativeInt


class _OriginSchema(_Schema):
    task: _TaskSchema
    name: str = ""
    seed: NonNegativeInt | None = None
    trained_on: _SplitSchema | None = None


class _ConfigSchema(_Schema):
    torso: str = ""
    risk: str = ""


class _BuiltInConfigSchema(_Schema):
    """The arguments of built-in policy classes that no `Architecture` validates."""

    temperature: float = Field(1, gt=0)
    tilings: PositiveInt = 1
    tiles: PositiveInt = Field(1, le=MAX_FEATURES)
    gamma: float = Field(1, gt=0, le=1)
    log_std: float = 0
    needs_noise: bool = False


class _ManifestSchema(_Schema):
    policy_class: str = Field(alias="class")
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    dataset_space: dict[str, Any] = {}
    config: _ConfigSchema
    horizon: PositiveInt | None
    needs_mask: bool
    origin: _OriginSchema
    versions: dict[str, str]
    sha256: str | None
    seeds: list[NonNegativeInt] = Field([0], min_length=1)


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Convert the errors that invalid content of the file `path` causes to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        cause = (
            f"it lacks {key}"
            if first_error["type"] == "missing"
            else f"{key}: {first_error['msg']}"
        )
        raise InputError(f"{path} is damaged: {cause}") from error
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}") from error
    except (
        ArithmeticError,
        MemoryError,
        RuntimeError,
        TypeError,
        ValueError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(f"{path} is damaged: {' '.join(str(error).split())}") from error


def read_manifest(directory: Path) -> Manifest:
    """Read `policy.json`, without importing anything that it names.

    Args:
        directory: The policy directory.

    Returns:
        The validated content, with the keys of the newest format.
    """
    path = directory / MANIFEST
    if not path.is_file():
        raise InputError(f"{directory} is not a finished policy: it has no {MANIFEST}")
    with report_damage(path):
        manifest = files.read_json(path)
        version = manifest.get("format") if isinstance(manifest, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it states no format version")
        files.check_format_version(path, version, FORMAT)
        if version == 1:
            _OriginSchema.model_validate(manifest["origin"])
            manifest = migrations.migrate_manifest(manifest)
        elif manifest["sha256"] is None:
            raise KeyError("sha256")
        _ManifestSchema.model_validate(manifest)
        if manifest["class"] in BUILT_IN_CLASSES:
            _BuiltInConfigSchema.model_validate(manifest["config"])
    return dict(manifest)
