"""The number of cores on which a policy's episodes run when `threads` is not given."""

from zoo.cores import count_default_cores
from zoo.evaluation.adapters import PolicyAdapter, StoredPolicyAdapter
from zoo.policy.adapted import AdaptedPolicy
from zoo.simulation.user_code import can_run_user_code


def get_default_threads(adapter: PolicyAdapter) -> int | None:
    """Return all usable cores for a built-in policy, or else None, which starts no workers."""
    if not isinstance(adapter, StoredPolicyAdapter):
        return None
    policy = adapter.policy.policy if isinstance(adapter.policy, AdaptedPolicy) else adapter.policy
    module = type(policy).__module__
    # A user's class need not define `config` before it is stored.
    settings = policy.config() if module.startswith("zoo.") else {}
    return None if can_run_user_code(module, settings) else count_default_cores()
