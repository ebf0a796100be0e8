"""The update rules of Jain et al. 2021, for tables and for tile coding.

A trajectory holds one episode: at time t, the active features of S_t, the action A_t, the
importance ratio rho_t (1 on-policy) and the reward R_{t+1}. `risk` is sigma for VPAC, and M for
VAAC. In shapes, F is the number of features and A the number of actions.
"""

import math
from typing import NamedTuple

from zoo.arrays import Array
from zoo.jit import compile_kernel


class Learner(NamedTuple):
    """The weights that the kernels update in place, and the settings that they need."""

    theta: Array  # [F, A], the actor's preferences
    q: Array  # [F, A]
    risk: Array  # [F, A]
    behaviour: Array  # [F, A], the behavior policy's preferences at temperature 1, if off-policy
    pi: Array  # [A], a scratch buffer
    u: Array  # [A], a scratch buffer
    gamma: float
    temperature: float
    ratio_cap: float
    off_policy: bool
    all_actions: bool


class Trajectory(NamedTuple):
    """The buffers for one episode of at most T steps."""

    features: Array  # [T + 1, active features]
    masks: Array  # [T + 1, A], or [T + 1, 0] if the environment has no masks
    actions: Array  # [T + 1], like the fields below
    ratios: Array
    rewards: Array
    first_moments: Array  # the targets of Q
    second_moments: Array  # the targets of M


class Rates(NamedTuple):
    """The step sizes and the penalty weight of one episode."""

    actor: float
    value: float
    risk: float
    psi: float


class Trace(NamedTuple):
    """The running products and sums of an episode at time t."""

    i_q: float  # gamma^t rho_0 ... rho_t
    i_sigma: float  # gamma^2t rho_0 rho_1^2 ... rho_t^2
    discount: float  # gamma^t
    discounted_reward: float  # C_t, the discounted reward so far
    initial_value: float  # V(S_0)


@compile_kernel
def sum_weights(weights: Array, features: Array, action: int) -> float:
    """Return the linear estimate for `action`: the sum of the weights of the active `features`."""
    total = 0.0
    for feature in features:
        total += weights[feature, action]
    return total


@compile_kernel
def increment_weights(weights: Array, features: Array, action: int, change: float) -> None:
    """Divide `change` among `features`, so a step size means the same for tiles and for tables."""
    for feature in features:
        weights[feature, action] += change / len(features)


@compile_kernel
def softmax(
    preferences: Array, trajectory: Trajectory, t: int, temperature: float, out: Array
) -> None:
    """Write into `out` the softmax over the actions that are allowed at time `t`."""
    max_preference = -math.inf
    for action in range(len(out)):
        out[action] = sum_weights(preferences, trajectory.features[t], action)
        if trajectory.masks.shape[1] and not trajectory.masks[t, action]:
            out[action] = -math.inf
        max_preference = max(max_preference, out[action])
    total = 0.0
    for action in range(len(out)):
        out[action] = math.exp((out[action] - max_preference) / temperature)
        total += out[action]
    for action in range(len(out)):
        out[action] /= total


@compile_kernel
def sample_action(
    learner: Learner, trajectory: Trajectory, t: int, uniform: float, is_greedy: bool
) -> None:
    """Sample A_t from the behavior policy, and store it with rho_t in `trajectory`."""
    softmax(learner.theta, trajectory, t, learner.temperature, learner.pi)
    probabilities = learner.pi
    if learner.off_policy:
        probabilities = learner.u
        softmax(learner.behaviour, trajectory, t, 1.0, probabilities)
    action = 0
    for candidate in range(1, len(probabilities)):
        uniform -= probabilities[candidate - 1]
        if is_greedy:
            if probabilities[candidate] > probabilities[action]:
                action = candidate
        elif uniform >= 0 and probabilities[candidate] > 0:
            action = candidate
    trajectory.actions[t] = action
    trajectory.ratios[t] = 1.0
    if learner.off_policy:
        trajectory.ratios[t] = min(learner.ratio_cap, learner.pi[action] / probabilities[action])


@compile_kernel
def start_trace(learner: Learner, trajectory: Trajectory) -> Trace:
    """Return the trace at t = 0. It reads `learner.pi`, so it must follow `sample_action`."""
    value = 0.0
    for action in range(len(learner.pi)):
        value += learner.pi[action] * sum_weights(learner.q, trajectory.features[0], action)
    return Trace(trajectory.ratios[0], trajectory.ratios[0], 1.0, 0.0, value)


@compile_kernel
def advance_trace(trace: Trace, gamma: float, trajectory: Trajectory, t: int) -> Trace:
    """Return the trace at time t + 1."""
    gamma_rho = gamma * trajectory.ratios[t + 1]
    return Trace(
        trace.i_q * gamma_rho,
        trace.i_sigma * gamma_rho**2,
        trace.discount * gamma,
        trace.discounted_reward + trace.discount * trajectory.rewards[t],
        trace.initial_value,
    )


@compile_kernel
def evaluate_critics(
    learner: Learner, trajectory: Trajectory, t: int, terminated: bool
) -> tuple[float, float]:
    """Return both critics' estimates at (S_t, A_t), which are 0 after termination."""
    if terminated:
        return 0.0, 0.0
    features = trajectory.features[t]
    action = trajectory.actions[t]
    return sum_weights(learner.q, features, action), sum_weights(learner.risk, features, action)


@compile_kernel
def direct_target(delta: float, gamma_rho: float, next_sigma: float) -> float:
    """Return the TD target of sigma. `gamma_rho` is gamma rho_{t+1}."""
    return delta**2 + gamma_rho**2 * next_sigma


@compile_kernel
def second_moment_target(reward: float, gamma_rho: float, next_q: float, next_m: float) -> float:
    """Return the TD target of M. `gamma_rho` is gamma rho_{t+1}."""
    return reward**2 + 2 * gamma_rho * reward * next_q + gamma_rho**2 * next_m


@compile_kernel
def update_critic(
    weights: Array, features: Array, action: int, target: float, step_size: float
) -> float:
    """Move a critic toward `target`, and return its new estimate."""
    estimate = sum_weights(weights, features, action)
    change = step_size * (target - estimate)
    increment_weights(weights, features, action, change)
    return estimate + change


@compile_kernel
def update_actor(learner: Learner, trajectory: Trajectory, t: int, weight: float) -> None:
    """Apply theta += weight (onehot(A_t) - pi), with pi at the current theta."""
    features = trajectory.features[t]
    taken_action = trajectory.actions[t]
    softmax(learner.theta, trajectory, t, learner.temperature, learner.pi)
    for action in range(len(learner.pi)):
        score = (action == taken_action) - learner.pi[action]
        increment_weights(learner.theta, features, action, weight * score)


@compile_kernel
def update_actor_all_actions(
    learner: Learner, trajectory: Trajectory, t: int, q_weight: float, sigma_weight: float
) -> None:
    """Apply the expectation of `update_actor` over A_t: theta += pi (u - pi . u)."""
    features = trajectory.features[t]
    pi = learner.pi
    u = learner.u
    softmax(learner.theta, trajectory, t, learner.temperature, pi)
    mean_u = 0.0
    for action in range(len(pi)):
        u[action] = q_weight * sum_weights(learner.q, features, action)
        u[action] -= sigma_weight * sum_weights(learner.risk, features, action)
        mean_u += pi[action] * u[action]
    for action in range(len(pi)):
        increment_weights(learner.theta, features, action, pi[action] * (u[action] - mean_u))


@compile_kernel
def update_vpac(
    learner: Learner, rates: Rates, trace: Trace, trajectory: Trajectory, t: int, terminated: bool
) -> None:
    """Apply Algorithm 1 (on-policy) or 2 (off-policy). With psi = 0 it is the actor-critic."""
    features = trajectory.features[t]
    action = trajectory.actions[t]
    gamma_rho = learner.gamma * trajectory.ratios[t + 1]
    next_q, next_sigma = evaluate_critics(learner, trajectory, t + 1, terminated)
    q_target = trajectory.rewards[t] + gamma_rho * next_q
    delta = q_target - sum_weights(learner.q, features, action)
    sigma_target = direct_target(delta, gamma_rho, next_sigma)
    q = update_critic(learner.q, features, action, q_target, rates.value)
    sigma = update_critic(learner.risk, features, action, sigma_target, rates.risk)

    # From the second step on, the ratios are squared, which doubles their derivative.
    k = 2 if learner.off_policy and t > 0 else 1
    q_weight = rates.actor * trace.i_q
    sigma_weight = rates.actor * k * rates.psi * trace.i_sigma
    if learner.all_actions:
        update_actor_all_actions(learner, trajectory, t, q_weight, sigma_weight)
    else:
        update_actor(learner, trajectory, t, q_weight * q - sigma_weight * sigma)


@compile_kernel
def vaac_weight(trace: Trace, psi: float, q: float, m: float) -> float:
    """Return the score's weight in the gradient of V - psi Var(G | S_0) (Tamar and Mannor 2013)."""
    variance_term = trace.discount * m + 2 * (trace.discounted_reward - trace.initial_value) * q
    return trace.i_q * (q - psi * variance_term)


@compile_kernel
def update_vaac(
    learner: Learner, rates: Rates, trace: Trace, trajectory: Trajectory, t: int
) -> None:
    """Update both critics toward their stored targets at time `t`, and then the actor."""
    features = trajectory.features[t]
    action = trajectory.actions[t]
    q = update_critic(learner.q, features, action, trajectory.first_moments[t], rates.value)
    m = update_critic(learner.risk, features, action, trajectory.second_moments[t], rates.risk)
    update_actor(learner, trajectory, t, rates.actor * vaac_weight(trace, rates.psi, q, m))


@compile_kernel
def store_moment_targets(
    gamma: float, trajectory: Trajectory, t: int, next_moments: tuple[float, float]
) -> tuple[float, float]:
    """Store and return the targets of Q and M at time `t`, given their values at t + 1."""
    next_q, next_m = next_moments
    reward = trajectory.rewards[t]
    gamma_rho = gamma * trajectory.ratios[t + 1]
    trajectory.first_moments[t] = reward + gamma_rho * next_q
    trajectory.second_moments[t] = second_moment_target(reward, gamma_rho, next_q, next_m)
    return trajectory.first_moments[t], trajectory.second_moments[t]


@compile_kernel
def update_vaac_td(
    learner: Learner, rates: Rates, trace: Trace, trajectory: Trajectory, t: int, terminated: bool
) -> None:
    """Apply VAAC at time `t`, with one-step targets."""
    next_moments = evaluate_critics(learner, trajectory, t + 1, terminated)
    store_moment_targets(learner.gamma, trajectory, t, next_moments)
    update_vaac(learner, rates, trace, trajectory, t)


@compile_kernel
def update_vaac_mc(
    learner: Learner,
    rates: Rates,
    initial_trace: Trace,
    trajectory: Trajectory,
    length: int,
    terminated: bool,
) -> None:
    """Apply VAAC after an episode, with G and G^2 as targets. A truncated episode bootstraps."""
    moments = evaluate_critics(learner, trajectory, length, terminated)
    for t in range(length - 1, -1, -1):
        moments = store_moment_targets(learner.gamma, trajectory, t, moments)
    trace = initial_trace
    for t in range(length):
        update_vaac(learner, rates, trace, trajectory, t)
        trace = advance_trace(trace, learner.gamma, trajectory, t)
