"""Matches the weights of a stored policy to the policy that a run starts to train."""

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.policy.base import Policy

CLONE_PREFIX = "behaviour."  # of the tensors that `agent.support` adds
# The settings that decide which tensors a policy has, or what they compute.
STRUCTURAL_SETTINGS = ("torso", "hidden", "head", "activation", "implicit", "tilings", "tiles")


def select_tensors(stored: Policy, policy: Policy) -> dict[str, Array]:
    """Select the tensors of `stored` that `policy` loads.

    Args:
        stored: The policy that `init` names.
        policy: The policy that the agent has built.

    Returns:
        All tensors, except those of the cloned behavior policy if `policy` has no `agent.support`.

    Raises:
        InputError: The policies differ in their class, their spaces or a setting.
    """
    expected_shapes = {name: tensor.shape for name, tensor in policy.tensors().items()}
    tensors = {
        name: tensor
        for name, tensor in stored.tensors().items()
        if name in expected_shapes or not name.startswith(CLONE_PREFIX)
    }
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    mismatch = _find_mismatch(stored, policy, shapes == expected_shapes)
    if mismatch:
        raise InputError(f"init: the stored policy does not fit this agent: {mismatch}")
    return tensors


def _find_mismatch(stored: Policy, policy: Policy, shapes_match: bool) -> str | None:
    """Describe the first difference that prevents loading, or return None."""
    if type(stored) is not type(policy):
        return (
            f"it is a {type(stored).__name__}, but the agent trains a {type(policy).__name__}; "
            "use the agent and the agent.objective that trained it"
        )
    stored_config = stored.config()
    config = policy.config()
    differing_keys = [key for key in config if config[key] != stored_config.get(key)]

    def describe_setting(key: str) -> str:
        return (
            f"agent.{key} is {config[key]}, but it was trained with "
            f"agent.{key}={stored_config.get(key)}; give that value, or omit init"
        )

    if shapes_match:
        return describe_setting("activation") if "activation" in differing_keys else None
    for key in differing_keys:
        if key in STRUCTURAL_SETTINGS:
            return describe_setting(key)
    if config.get("support") and not stored_config.get("support"):
        return (
            f"agent.support is {config['support']}, but it was trained without one, so it has no "
            "clone of a log's policy; omit init"
        )
    for name in "observation_space", "action_space":
        stored_space = getattr(stored, name)
        space = getattr(policy, name)
        if stored_space != space:
            return (
                f"its {name} is {stored_space}, but this run's is {space}; "
                "start from a policy with the same spaces"
            )
    for key in "thresholds", "levels", *differing_keys:
        if key in differing_keys:
            return describe_setting(key)
    return "its tensors have other names or shapes; use the network that trained it"
