"""Compares an environment's gradients with finite differences on the same seed.

A reward with a jump, or a state that was detached, gives a gradient that is wrong without an error.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from zoo.errors import InputError
from zoo.tensors import to_precise

if TYPE_CHECKING:
    from zoo.data.differentiable import ActionFunction, Trajectories

STEP_SIZE = 0.01  # in half-widths of the action Box
MAX_OUTPUT = 0.9  # of the random actions, so that no step is clipped
MAX_RELATIVE_ERROR = 0.2
ADVICE = "train it with ppo or dsac, which need no gradient"


def check_gradients(
    run_episodes: Callable[[ActionFunction, int], Trajectories], action_size: int, task_name: str
) -> None:
    """Raise `InputError` unless returns and observations have the slopes that autograd reports.

    Args:
        run_episodes: Runs a batch of episodes with an action function and a seed.
        action_size: The number of components of an action.
        task_name: The environment's name, for the error message.
    """

    def measure_totals(shift: float) -> tuple[dict[str, Tensor], Tensor]:
        """Shift each episode's random actions along one direction, and sum over its steps."""
        generator = torch.Generator().manual_seed(0)
        shifts: list[Tensor] = []

        def draw_uniforms(template: Tensor) -> Tensor:
            uniforms = torch.rand(len(template), action_size, generator=generator)
            return (2 * uniforms - 1).to(template)

        def compute_outputs(observations: Tensor, memory: Tensor) -> Tensor:
            if not shifts:
                shifts.append(memory.new_full((len(memory), 1), shift).requires_grad_())
                shifts.append(draw_uniforms(memory).sign())
            return MAX_OUTPUT * draw_uniforms(memory) + shifts[0] * shifts[1]

        episodes = run_episodes(compute_outputs, 0)
        observation_sums = to_precise(episodes.observations).flatten(2).sum(2) * episodes.is_running
        return {"returns": episodes.returns, "observations": observation_sums.sum(0)}, shifts[0]

    with torch.enable_grad():
        totals, shifts = measure_totals(0)
        if not totals["returns"].requires_grad:
            raise InputError(
                f"the rewards of {task_name} have no gradient with respect to the actions; compute "
                f"them in torch without detaching, or {ADVICE}"
            )
        slopes = {label: _differentiate(total, shifts) for label, total in totals.items()}
    with torch.no_grad():
        if not torch.allclose(measure_totals(0)[0]["returns"], totals["returns"], 1e-4, 1e-6):
            raise InputError(
                f"{task_name} does not follow its seed, so its gradient cannot be checked; seed "
                "its generator in reset"
            )
        upper, lower = measure_totals(STEP_SIZE)[0], measure_totals(-STEP_SIZE)[0]
    for label, slope in slopes.items():
        differences = (upper[label] - lower[label]) / (2 * STEP_SIZE)
        scale = differences.abs().maximum(slope.abs()).mean()
        rounding = 1e-6 * totals[label].detach().abs().mean() / STEP_SIZE
        error = (slope - differences).abs().mean()
        if not error <= MAX_RELATIVE_ERROR * scale + rounding:
            raise InputError(
                f"the gradient of the {label} of {task_name} differs from finite differences by "
                f"{error / scale:.0%}; remove any detach, rounding or jump that depends on the "
                f"actions, or {ADVICE}"
            )


def _differentiate(totals: Tensor, shifts: Tensor) -> Tensor:
    """Return the slope of each episode's entry of `totals` [E] in its entry of `shifts` [E, 1]."""
    if not totals.requires_grad:
        return torch.zeros_like(totals)
    (gradient,) = torch.autograd.grad(
        totals.sum(), shifts, retain_graph=True, materialize_grads=True
    )
    return gradient[:, 0].to(totals)
