"""PPO's optimizer, and the actor's learning rate under `agent.target_kl`."""

from torch import Tensor, nn
from torch.optim import Optimizer

from zoo.agents import soap
from zoo.agents.ppo.policy import Actor
from zoo.agents.ppo.settings import PPOSettings
from zoo.distributed import mean_over_ranks
from zoo.internals.learning import Adam

# The actor's rate starts at the first multiple of `agent.learning_rate`, and stays below the other.
INITIAL_RATE_FACTOR = 0.05
MAX_RATE_FACTOR = 5.0
NOISE_RATE_FACTOR = 2.0  # the best noise differs a hundredfold between environments
MIN_CHANGE, MAX_CHANGE = 0.6, 1.3  # of the rate, for each rollout


def build_optimizer(agent: nn.Module, actor: Actor, settings: PPOSettings) -> Optimizer:
    """Build `settings.optimizer`. Under `target_kl`, the groups of `actor.trunk` come first."""
    groups: list[soap.ParameterGroup] = [{"params": list(agent.parameters())}]
    if settings.optimizer == "soap" or settings.target_kl:
        groups = soap.build_groups(agent)
    if settings.target_kl:
        actor_parameters = set(actor.trunk.parameters())
        noise_parameters = set(actor.distribution.parameters())
        for group in groups:
            if group["params"][0] in actor_parameters:
                group |= {"is_actor": True, "lr": INITIAL_RATE_FACTOR * settings.learning_rate}
            elif group["params"][0] in noise_parameters:
                group["lr"] = NOISE_RATE_FACTOR * settings.learning_rate
        groups.sort(key=lambda group: "is_actor" not in group)
    if settings.optimizer == "soap":
        return soap.SOAP(groups, settings.learning_rate)
    return Adam(groups, settings.learning_rate, eps=1e-5)


def adapt_learning_rate(
    optimizer: Optimizer, log_ratio: Tensor, settings: PPOSettings, progress: float
) -> None:
    """Scale the actor's learning rate, so that the next rollout's KL is closer to its target.

    Args:
        optimizer: A result of `build_optimizer`.
        log_ratio: [B], the change of each action's log probability in this rollout's updates.
        settings: Gives `target_kl`, which falls linearly to 0.
        progress: The fraction of the budget that was consumed before this rollout.
    """
    assert settings.target_kl is not None
    target_kl = settings.target_kl * (1 - progress)
    kl = float(mean_over_ranks(log_ratio.square() / 2))
    # The divergence grows as the square of the rate, so this corrects half of the error.
    change = min(max((target_kl / max(kl, 1e-12)) ** 0.25, MIN_CHANGE), MAX_CHANGE)
    for group in optimizer.param_groups:
        if group.get("is_actor"):
            group["lr"] = min(group["lr"] * change, MAX_RATE_FACTOR * settings.learning_rate)
