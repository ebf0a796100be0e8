"""The penalties that turn PPO into VPAC and VAAC (Jain et al. 2021), and their relatives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from zoo import plugins
from zoo.distributed import mean_over_ranks
from zoo.errors import InputError, build_unknown_error

if TYPE_CHECKING:  # reading settings does not import torch
    from torch import Tensor


@dataclass(frozen=True)
class Steps:
    """A rollout with the value critic's estimates. Tensors are [T, E], in the units of the reward.

    Attributes:
        gamma: The discount factor.
        reward: r.
        value: V(s).
        next_value: V(s'), which is 0 after termination.
        delta: The TD error r + gamma V(s') - V(s).
        advantage: The generalized advantage estimate of `delta`.
    """

    gamma: float
    reward: Tensor
    value: Tensor
    next_value: Tensor
    delta: Tensor
    advantage: Tensor


class Penalty(ABC):
    """A measure of risk that PPO subtracts from its advantage, with the weight psi.

    A second critic learns the discounted sum of `signal`, and the policy maximizes the reward's
    advantage minus psi times `cost`. A subclass defines `signal`.
    """

    @abstractmethod
    def signal(self, steps: Steps) -> Tensor:
        """Compute the per-step signal, which is the reward of the second critic.

        Args:
            steps: T steps of E environments.

        Returns:
            A tensor of shape [T, E]. Larger values mean more risk.
        """

    def discount(self, gamma: float) -> float:
        """Compute the discount factor of the signal.

        Args:
            gamma: The discount factor of the reward.

        Returns:
            By default gamma squared, which is correct for a signal in squared units of reward.
        """
        return gamma**2

    def cost(self, steps: Steps, advantage: Tensor) -> Tensor:
        """Compute the risk that each action added.

        Args:
            steps: T steps of E environments.
            advantage: [T, E], the generalized advantage estimate of the signal.

        Returns:
            A tensor of shape [T, E]. By default it is `advantage`.
        """
        return advantage


class DirectVariance(Penalty):
    """VPAC: sigma(s) = E[delta^2 + gamma^2 sigma(s')]."""

    def signal(self, steps: Steps) -> Tensor:
        return steps.delta**2


class IndirectVariance(Penalty):
    """VAAC: M(s) = E[r^2 + 2 gamma r V(s') + gamma^2 M(s')], and the variance is M - V^2."""

    def signal(self, steps: Steps) -> Tensor:
        return steps.reward**2 + 2 * steps.gamma * steps.reward * steps.next_value

    def cost(self, steps: Steps, advantage: Tensor) -> Tensor:
        return advantage - 2 * steps.value * steps.advantage


class DownsideVariance(Penalty):
    """VPAC's signal for negative TD errors only, doubled so that symmetric noise costs the same."""

    def signal(self, steps: Steps) -> Tensor:
        return 2 * steps.delta.clamp(max=0) ** 2


class StepVariance(Penalty):
    """MVPI (Zhang, Liu and Whiteson 2021): PPO on r - psi r^2 + 2 psi r y, y the mean reward.

    Advantages are linear in the reward, so the second critic can carry the terms with psi.
    """

    def signal(self, steps: Steps) -> Tensor:
        mean_reward = mean_over_ranks(steps.reward.flatten())
        return steps.reward**2 - 2 * steps.reward * mean_reward

    def discount(self, gamma: float) -> float:
        return gamma


BUILT_IN_PENALTIES = {
    "none": None,
    "direct": DirectVariance(),
    "indirect": IndirectVariance(),
    "downside": DownsideVariance(),
    "step": StepVariance(),
}


def build_penalty(reference: object) -> Penalty | None:
    """Build a penalty from a built-in name, an import path, a subclass or an instance."""
    if isinstance(reference, str) and ":" not in reference:
        if reference not in BUILT_IN_PENALTIES:
            raise build_unknown_error("penalty", reference, BUILT_IN_PENALTIES)
        return BUILT_IN_PENALTIES[reference]
    penalty = plugins.resolve_import_path(reference)
    if isinstance(penalty, type) and issubclass(penalty, Penalty):
        return penalty()
    if not isinstance(penalty, Penalty):
        raise InputError(f"'{plugins.get_import_path(reference)}' is not a {__name__}.Penalty")
    return penalty
