"""A policy as an MLflow model. Registered models name this module and bundle a copy of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.errors import InputError, build_unknown_error
from zoo.policy import store
from zoo.policy.base import Policy, QuantilePredictor
from zoo.policy.columns import get_named_values, order_columns
from zoo.risk.parsing import find_import_path


def get_default_params(policy: Policy) -> dict[str, bool | int | str]:
    return {"deterministic": bool(policy.deterministic), "seed": -1, "risk": "", "quantiles": False}


class PolicyModel(mlflow.pyfunc.PythonModel):  # type: ignore[misc]
    """Serves a policy without state between calls: its memory is an input and an output."""

    _skip_type_hint_validation = True
    policy: Policy

    def __init__(self, trusted: bool = False) -> None:
        """Set `trusted` to import the custom classes that the policy names."""
        self.trusted = trusted

    def load_context(self, context: Any) -> None:
        directory = Path(context.artifacts["policy"])
        self.policy = store.load_policy(directory, trusted=self.trusted)
        self.trained_risk = store.read_manifest(directory)["config"].get("risk")

    def _apply_risk(self, risk_text: str) -> Policy:
        """Return the policy under `risk_text`. A request must not make the server import code."""
        if not find_import_path(risk_text):
            return self.policy.with_risk(risk_text or None)
        if risk_text != self.trained_risk:
            raise InputError(
                f"the param risk is a built-in measure or the trained one, not {risk_text!r:.200}"
            )
        return self.policy

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        """Select an action for each observation of a batch.

        Args:
            context: MLflow's context, which is unused.
            model_input: Observations of shape [batch_size, ...], or a dict or DataFrame with
                `observation` and optionally `mask`, `reward` and the policy's memory.
            params: `deterministic`, `seed` (negative for the policy's own generator), `risk` and
                `quantiles`.

        Returns:
            The actions, of shape [batch_size, ...]. If the policy has a memory or `quantiles` is
                set, a dict with those beside `action`.
        """
        params = get_default_params(self.policy) | (params or {})
        policy = self._apply_risk(params["risk"])
        inputs = _split_inputs(policy, model_input)
        observations = _get_observations(policy, inputs["observation"])
        encoded = policy.encode_observations(observations)
        memory = _compute_memory(policy, inputs, len(encoded))
        masks = policy.validate_masks(observations, inputs.get("mask"))
        rng = policy.rng if params["seed"] < 0 else np.random.default_rng(params["seed"])
        choices = policy.choose(encoded, None if params["deterministic"] else rng, memory, masks)

        outputs = {"action": policy.decode(choices)}
        if policy.has_memory:
            outputs[policy.memory_name] = memory[:, 0] if policy.memory_size == 1 else memory
        if params["quantiles"]:
            if not isinstance(policy, QuantilePredictor):
                raise InputError("only the policies of quantile agents predict quantiles")
            outputs["quantiles"] = policy.predict_quantiles(encoded, memory)
        return outputs if len(outputs) > 1 else outputs["action"]


def _split_inputs(policy: Policy, model_input: Any) -> Mapping[str, Any]:
    """Return the inputs by name, with the batch of observations under "observation".

    `model_input` is a batch of observations, or has other inputs too. The observations are then
    under "observation", or under their column names for a policy that was trained on a table.
    """
    space = policy.dataset_space or policy.observation_space
    names = set(getattr(model_input, "keys", list)())
    input_names = {"observation", "mask", "reward", policy.memory_name}
    columns = policy.observation_names
    if columns and ("observation" not in names or names.issuperset(columns)):
        extra_names = names.difference(columns) & (input_names - {"observation"})
        if not extra_names:
            return {"observation": model_input}
        values = get_named_values(model_input) or {}
        inputs = {name: np.asarray(values.pop(name)).tolist() for name in extra_names}
        return {"observation": values, **inputs}
    if "observation" not in names or (isinstance(space, spaces.Dict) and names == set(space)):
        return {"observation": model_input}
    for name in names - input_names:
        raise build_unknown_error("input", str(name), input_names)
    return model_input if isinstance(model_input, Mapping) else dict(model_input.to_dict("list"))


def _get_observations(policy: Policy, batch: Any) -> Any:
    """Return the batch as a sequence of observations, with any named parts matched by name."""
    space = policy.observation_space
    if policy.observation_names:
        return order_columns(batch, policy.observation_names, space.shape or ())
    has_names = any(isinstance(name, str) for name in getattr(batch, "keys", list)())
    if has_names and isinstance(policy.dataset_space, spaces.Dict):
        space = policy.dataset_space
    return _unbatch_observations(space, batch)


def _unbatch_observations(space: Space[Any], batch: Any) -> Any:
    """Convert a dict of batches or a DataFrame into a sequence of observations."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        for key in set(space) - set(batch):
            raise InputError(f"the observations lack the key '{key}'")
        columns = [_unbatch_observations(subspace, batch[key]) for key, subspace in space.items()]
        return [dict(zip(space.keys(), row, strict=True)) for row in zip(*columns, strict=True)]
    if hasattr(batch, "to_numpy"):  # pandas
        if isinstance(space, spaces.Dict):
            return batch.to_dict("records")
        return batch.to_numpy().reshape(
            len(batch), *(space.shape if space.shape is not None else (-1,))
        )
    return batch


def _broadcast_input(name: str, values: ArrayLike, row_count: int, width: int) -> Array:
    """Convert `values` to shape [row_count, width]. One row is broadcast, and None becomes NaN."""
    try:
        return np.broadcast_to(np.asarray(values, float).reshape(-1, width), (row_count, width))
    except TypeError, ValueError:
        raise InputError(f"{name} needs {width} number(s) for each of {row_count} row(s)") from None


def _compute_memory(policy: Policy, inputs: Mapping[str, Any], row_count: int) -> Array:
    """Update the previous memory with the reward, or initialize it in the rows where it is NaN."""
    initial_memory = policy.initial_memory(row_count)
    name = policy.memory_name
    if not policy.has_memory:
        return initial_memory
    if name not in inputs:
        if "reward" in inputs:
            raise InputError(
                f"with a reward, pass the {name} of the previous response, or NaN to start"
            )
        return initial_memory
    previous_memory = _broadcast_input(name, inputs[name], row_count, policy.memory_size)
    rewards = _broadcast_input("reward", inputs.get("reward", np.nan), row_count, 1)[:, 0]
    is_continuing = ~np.isnan(previous_memory).all(1)
    if not np.isfinite(rewards[is_continuing]).all():
        raise InputError(f"with a {name}, pass the reward that followed the last action")
    if np.isnan(previous_memory[is_continuing]).any():
        raise InputError(f"a {name} is partly NaN; make all of it NaN to start an episode")
    memory = initial_memory.copy()
    if is_continuing.any():
        memory[is_continuing] = policy.remember(
            previous_memory[is_continuing], rewards[is_continuing]
        )
    return memory
