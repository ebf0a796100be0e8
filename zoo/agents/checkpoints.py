"""Checks a checkpoint file, and migrates one from format 1 to format 2."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from zoo import files
from zoo.agents.module import AgentModule
from zoo.data.collector import Snapshot
from zoo.errors import InputError, TrainingError
from zoo.policy.migrations import migrate_tensors
from zoo.policy.store import EXPECTED_BASES
from zoo.policy.trust import ImportGuard, Trust
from zoo.risk.parsing import find_import_path

type Checkpoint = dict[str, Any]

FORMAT = 2
SETTING_BASES = (*EXPECTED_BASES["torso"], *EXPECTED_BASES["risk"])
RENAMED_TENSORS = {
    r"^networks\.0\.": "critics.value.",
    r"^networks\.1\.": "critics.risk.",
    r"^balance\.": "relative_psi.",
    r"^seen$": "return_range",
}
# A checkpoint of an earlier release continues with the initial values of these.
STATISTICS_SINCE_0_4 = (
    "objective.advantage_variance",
    "objective.episode_count",
    "objective.remaining_return.sums",
    "objective.thresholds",
    "selection.average",
    "selection.peak_score",
    "selection.snapshot_indices",
    "selection.worst_cost",
)


def check_intact(path: Path | str, remedy: str = "") -> None:
    """Verify the checksums of a checkpoint's zip archive, which torch does not read.

    Args:
        path: The checkpoint file.
        remedy: Text to append to the message of the `TrainingError`.
    """
    if not Path(path).is_file():  # Lightning also opens URLs
        return
    try:
        with zipfile.ZipFile(path) as archive:
            is_intact = archive.testzip() is None
    except zipfile.BadZipFile, EOFError, NotImplementedError, ValueError:
        is_intact = False
    if not is_intact:
        raise TrainingError(f"the checkpoint {path} is damaged{remedy}")


def check_stored_settings(settings: Mapping[str, object], trusted: Trust) -> None:
    """Reject a checkpoint's `settings` if one names code that `trusted` does not allow."""
    if trusted is True:
        return
    for key, value in settings.items():
        if isinstance(value, str) and (reference := find_import_path(value)):
            guard = ImportGuard(trusted, f"the checkpoint has the custom agent.{key}")
            guard.check_reference(reference, SETTING_BASES)


def check_auto_resume(path: Path | str, checkpoint: Checkpoint, agent: AgentModule) -> None:
    """Reject another run's `hpc_ckpt_N.ckpt`, which Lightning loads automatically under SLURM.

    Args:
        path: The file that the Trainer is loading.
        checkpoint: Its content.
        agent: The agent that it is loaded into.
    """
    if not Path(path).name.startswith("hpc_ckpt_"):
        return
    stored = checkpoint.get("hyper_parameters", {})
    differing_keys = [key for key in ("seed", "task") if stored.get(key) != agent.hparams.get(key)]
    settings = agent.settings.model_dump(mode="json")
    for key, value in stored.get("settings", {}).items():
        if settings.get(key) != value:
            differing_keys.append(f"agent.{key}")
    if differing_keys:
        raise InputError(
            f"Lightning resumes {path} under SLURM, but it is from a run with another "
            f"{differing_keys[0]}; give each run's Trainer its own default_root_dir"
        )


def migrate_checkpoint(checkpoint: Checkpoint, agent: AgentModule) -> None:
    """Migrate a checkpoint with Lightning's keys to the current format, in place."""
    state = checkpoint["state_dict"]
    # A subclass may save without marking the format, but only format 1 has flat hyperparameters.
    is_flat = "settings" not in checkpoint.get("hyper_parameters", {})
    files.check_format_version("the checkpoint", checkpoint.get("zoo_format", 1), FORMAT)
    for name, initial_value in agent.state_dict().items():
        if name in STATISTICS_SINCE_0_4:
            state.setdefault(name, initial_value)
    if "zoo_format" in checkpoint or not is_flat:
        return
    for pattern, replacement in RENAMED_TENSORS.items():
        state = {re.sub(pattern, replacement, name): tensor for name, tensor in state.items()}
    checkpoint["state_dict"] = migrate_tensors(state)
    agent.load_state_dict(checkpoint["state_dict"])
    if agent.settings.neural and "optimizer_states" in checkpoint:
        checkpoint["optimizer_states"] = [_migrate_adam(checkpoint["optimizer_states"][0], agent)]
    for key, value in checkpoint.items():
        if key.endswith("DataModule"):
            for snapshot in value["ranks"]:
                _migrate_snapshot(snapshot, agent)


def _migrate_adam(old_state: Snapshot, agent: AgentModule) -> Snapshot:
    """Split Adam's moments by parameter. Format 1 stores one vector for each network."""
    optimizer = agent.configure_optimizers()
    assert isinstance(optimizer, torch.optim.Optimizer)
    new_state = optimizer.state_dict()
    network_states = list(old_state["state"].values())
    if not network_states:
        return new_state
    (group,) = new_state["param_groups"]
    rate = old_state["param_groups"][0]["lr"]
    group |= {"initial_lr": group["lr"], "annealed": rate / group["lr"], "lr": rate}
    parameters = {
        index: parameter
        for index, parameter in enumerate(optimizer.param_groups[0]["params"])
        if parameter.requires_grad
    }
    new_state["state"] = {
        index: {"step": network_states[0]["step"].clone()} for index in parameters
    }
    for name in "exp_avg", "exp_avg_sq":
        moments = torch.cat([state[name] for state in network_states])
        chunks = torch.split(moments, [parameter.numel() for parameter in parameters.values()])
        for (index, parameter), chunk in zip(parameters.items(), chunks, strict=True):
            new_state["state"][index][name] = chunk.view_as(parameter).clone()
    return new_state


def _migrate_snapshot(snapshot: Snapshot, agent: AgentModule) -> None:
    """Migrate one rank's data. In format 1 the memory is a scalar, NaN at an episode's start."""
    memory_size = agent.policy.memory_size
    if collector := snapshot.get("collector"):
        memory = collector["memory"][:, None][:, :memory_size]
        initial_memory = torch.from_numpy(agent.policy.initial_memory(len(memory)))
        collector["memory"] = torch.where(memory.isnan(), initial_memory, memory)
        collector["collected"] = collector.pop("totals")
    if buffer := snapshot.get("buffer"):
        # A buffer without this column had one-step targets, which are valid for any threshold.
        memory = buffer.get("memory", torch.zeros_like(buffer["reward"]))
        buffer["memory"] = memory[..., None][..., :memory_size]
        buffer["cost"] = torch.zeros_like(buffer["reward"])
        if agent.task.has_masks:
            shape = *memory.shape, agent.policy.decode.counts[0]
            buffer["mask"] = torch.ones(shape, dtype=torch.bool)
