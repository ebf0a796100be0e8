"""Exports a policy as an ONNX graph, which maps a batch of raw observations to actions."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from zoo import files, plugins
from zoo.policy.base import MASK_KEY, Policy
from zoo.policy.coding import ObservationCoder, get_choices
from zoo.policy.features import TileCoder
from zoo.policy.spaces import list_leaves

EXAMPLE_BATCH_SIZE = 3  # of the traced inputs; the exported graph accepts any batch size


class PolicyGraph(nn.Module):
    """Wraps a policy's `remember` and `choose_for_export` in torch versions of its coders."""

    def __init__(self, policy: Policy, input_names: list[str]) -> None:
        super().__init__()
        self.policy = policy
        self.input_names = input_names
        self.leaf_spaces = [space for _, space in list_leaves(policy.observation_space)]
        self.network = getattr(policy, "network", None)
        self.first_memory = torch.tensor(policy.initial_memory(1), dtype=torch.float32)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy = self.policy
        named_inputs = dict(zip(self.input_names, inputs, strict=True))
        encoded = self._encode_observations(inputs[: len(self.leaf_spaces)])
        memory = self.first_memory
        if policy.has_memory:  # NaN marks the start of an episode
            last_memory = named_inputs[policy.memory_name].reshape(-1, policy.memory_size)
            is_start = last_memory.isnan()
            next_memory = policy.remember(last_memory, named_inputs["reward"])
            memory = torch.where(is_start, memory, next_memory)
        masks = named_inputs.get("mask", named_inputs.get(f"observation.{MASK_KEY}"))
        masks = masks.bool() if masks is not None and policy.needs_mask else None
        actions = self._decode_actions(policy.choose_for_export(encoded, memory, masks))
        memory = memory[:, 0] if policy.memory_size == 1 else memory
        return (actions, memory) if policy.has_memory else (actions,)

    def _split_columns(self, leaves: Sequence[Tensor]) -> list[tuple[Tensor, int | None]]:
        """Return (values, None) for each Box, and (indices, count) for each discrete component."""
        columns: list[tuple[Tensor, int | None]] = []
        for space, leaf in zip(self.leaf_spaces, leaves, strict=True):
            values = leaf.reshape(leaf.shape[0], -1)
            choices = get_choices(space)
            if choices is None:
                columns.append((values, None))
            else:
                starts, counts = choices
                indices = torch.split(values.long() - torch.tensor(starts), 1, dim=1)
                columns += zip(indices, counts.tolist(), strict=True)
        return columns

    def _encode_observations(self, leaves: Sequence[Tensor]) -> Tensor:
        """Compute `policy.encode` from one tensor for each leaf of the observation space."""
        coder = self.policy.encode
        if isinstance(coder, ObservationCoder) and coder.image:
            return leaves[0]
        columns = self._split_columns(leaves)
        if isinstance(coder, ObservationCoder):
            features = [
                (column if count is None else column == torch.arange(count)).float()
                for column, count in columns
            ]
            return torch.cat(features, 1)
        if isinstance(coder, TileCoder):
            low, density, offsets, strides = map(torch.tensor, coder.tiling[:4])
            positions = ((columns[0][0].double() - low) * density).clamp(0, coder.tiling.tiles)
            tiles = (positions[:, None] + offsets).floor().long()
            return (tiles * strides[:-1]).sum(2) + torch.arange(coder.active) * strides[-1]
        state_indices = columns[0][0]
        for column, count in columns[1:]:
            assert count is not None  # a tabular policy has only discrete components
            state_indices = state_indices * count + column
        return state_indices

    def _decode_actions(self, outputs: Tensor) -> Tensor:
        """Compute `policy.decode` in torch."""
        coder = self.policy.decode
        if coder.counts:
            actions = outputs + torch.tensor(coder.first)
        else:
            bounds = coder.center, coder.radius, coder.low, coder.high
            center, radius, low, high = map(torch.tensor, bounds)
            actions = torch.minimum(torch.maximum(center + radius * outputs, low), high)
        dtype = torch.from_numpy(np.zeros(0, coder.space.dtype)).dtype
        return actions.to(dtype).reshape(outputs.shape[0], *coder.shape)


def _build_example_inputs(policy: Policy) -> dict[str, Tensor]:
    """Return a batch for each input of the graph, by name."""
    inputs = {}
    for keys, space in list_leaves(policy.observation_space):
        name = ".".join(map(str, ("observation", *keys)))
        inputs[name] = torch.tensor(np.array([space.sample() for _ in range(EXAMPLE_BATCH_SIZE)]))
    if policy.has_memory:
        inputs[policy.memory_name] = torch.zeros(EXAMPLE_BATCH_SIZE, policy.memory_size).squeeze(1)
        inputs["reward"] = torch.zeros(EXAMPLE_BATCH_SIZE)
    if policy.needs_mask and not policy.observes_mask:
        inputs["mask"] = torch.ones(EXAMPLE_BATCH_SIZE, sum(policy.decode.counts), dtype=torch.bool)
    return inputs


def export_onnx(policy: Policy, path: Path) -> list[str]:
    """Write a policy as an ONNX file whose inputs and outputs have a leading batch axis.

    Args:
        policy: The policy to export.
        path: The output file.

    Returns:
        The names of the graph's inputs: `observation`, or `observation.KEY` for each leaf of a
        nested space, and then the memory, `reward` and `mask` where the policy needs them.
    """
    plugins.import_extra("onnxscript", "onnx")
    policy.check_exportable()
    inputs = _build_example_inputs(policy)
    output_names = ["action", f"next_{policy.memory_name}"] if policy.has_memory else ["action"]

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    graph = PolicyGraph(policy, list(inputs))
    graph.training = False  # `eval` would also freeze the normalizer of a policy that still trains
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # removes stack traces, which contain local paths
    files.write_bytes(path, program.model_proto.SerializeToString())
    return list(inputs)
