"""The defaults of `ppo` and its penalized forms for each type of task."""

from zoo.agents.settings import Preset

type PresetLayers = dict[str, dict[str, object]]  # defaults by condition, as in `Preset.on`

CHEETAH = "HalfCheetah-v5"
HOPPER = "Hopper-v5"
WALKER = "Walker2d-v5"
# The studies of these tasks run the defaults. reports/tuning has the trials that chose them.
ROBOT_DEFAULTS: PresetLayers = {
    CHEETAH: {
        "steps": 600_000,
        "agent.learning_rate": 6e-4,
        "agent.log_std": -1,
        "agent.final_std": 0.01,
    },
    HOPPER: {
        "steps": 750_000,
        "agent.learning_rate": 1.7e-3,
        "agent.gamma": 0.995,
        "agent.gae_lambda": 0.97,
    },
    WALKER: {"steps": 750_000, "agent.gamma": 0.995},
}
PSI_SCHEDULES: PresetLayers = {
    # It cannot fall, so the penalty may start at once, and need not weaken after a flip.
    CHEETAH: {"agent.psi_relative": False, "agent.psi_start": 0, "agent.psi_warmup": 0.8},
    HOPPER: {"agent.psi_start": 0.5},
    WALKER: {},
}
RELIABLE_STEPS = 1_500_000
RELIABLE_ROBOT_DEFAULTS: PresetLayers = {
    CHEETAH: {
        "agent.learning_rate": 1e-3,
        "agent.gae_lambda": 0.93,
        "agent.log_std": -1.1,
        "agent.final_std": 0.03,
        "agent.extra_std": 0.5,
        "agent.episode_steps": 250,  # after a flip it lies on its back, and learns nothing
        "agent.psi": 10,
        "agent.psi_start": 0.3,
        "agent.psi_warmup": 0.3,
    },
    HOPPER: {
        "agent.learning_rate": 2e-3,
        "agent.gae_lambda": 0.99,
        "agent.learn_std": True,
        "agent.extra_std": 0.3,
        "agent.psi": 4,
        "agent.psi_start": 0.55,
    },
    WALKER: {"agent.learning_rate": 1.5e-3},
}
# A tail or a rare failure shows only in many episodes, and more passes would fit their noise.
OBJECTIVE_DEFAULTS: dict[str, object] = {
    "data": {"num_envs": 128, "rollout_steps": 64, "stagger": True, "paired": True},
    "agent": {
        "gamma": 1,
        "activation": "relu",
        "optimizer": "soap",
        "learning_rate": 2e-3,
        "target_kl": 0.006,
        "batch_size": 1024,
        "epochs": 1,
        "gae_lambda": 0.95,
        "max_grad_norm": None,  # clipping would hide the rare, large advantages
        # With this bonus, the noise stays large where it costs little.
        "entropy": 0.02,
        "anneal_entropy": True,
        "log_std": -0.7,
        "final_std": 0.5,
        "bounds": 1,
        "average": 0.2,
    },
}
# Many episodes make up for a shorter trace, and keep paying for exploration.
SHORT_OBJECTIVE_DEFAULTS: dict[str, object] = {
    "steps": 1_600_000,
    "agent": {"gae_lambda": 0.7, "entropy": 0.04, "anneal_entropy": False},
}
# A robot's steps are costly, and it has to learn to walk before the risk of falling can count. Its
# dynamics are chaotic, so a shared seed removes no noise.
ROBOT_OBJECTIVE_DEFAULTS: dict[str, object] = {
    "steps": 1_600_000,
    "data": {"num_envs": 32, "paired": False},
    "agent": {
        "risk_start": 0.6,
        "target_kl": 0.05,
        "batch_size": 512,
        "epochs": 4,
        "entropy": 0.003,
    },
}
SHORT_CONSTRAINT_DEFAULTS: dict[str, object] = {
    "data.num_envs": 64,
    "data.rollout_steps": 128,
    "agent.learning_rate": 2e-3,
    "agent.activation": "relu",
    "steps": 1_000_000,
    "agent.batch_size": 512,
    "agent.epochs": 2,
    "agent.gae_lambda": 0.5,
    "agent.entropy": 0.003,
}


def _build_robot_layers(key: str, cheetah: float, hopper: float, walker: float) -> PresetLayers:
    return {CHEETAH: {key: cheetah}, HOPPER: {key: hopper}, WALKER: {key: walker}}


def _build_preset(
    summary: str,
    robot_layers: PresetLayers,
    steps: int = 1_000_000,
    objective_steps: int = 4_000_000,
    **agent: object,
) -> Preset:
    image_defaults = {
        "learning_rate": 2.5e-4,
        "epochs": 4,
        "activation": "relu",
        "hidden": [256],
        "entropy": 0.01,
    }
    layers: PresetLayers = {
        "finite": {"steps": 200_000},
        "mujoco": {"agent.final_std": 0.03, "data.rollout_steps": 128},
        **{task: defaults | robot_layers[task] for task, defaults in ROBOT_DEFAULTS.items()},
        "agent.objective": {"steps": objective_steps} | OBJECTIVE_DEFAULTS,
        "agent.max_failure": {"agent.bounds": 1},
        "agent.max_cost": {"agent.bounds": 1},
        "agent.objective short": SHORT_OBJECTIVE_DEFAULTS,
        "agent.objective mujoco": ROBOT_OBJECTIVE_DEFAULTS,
        "agent.objective init": {"agent.risk_start": 0, "agent.log_std": -2},
        "agent.max_failure short": SHORT_CONSTRAINT_DEFAULTS,
        "agent.max_cost short": SHORT_CONSTRAINT_DEFAULTS,
        "images": {"agent": image_defaults},
    }
    return Preset(summary, {"steps": steps, "agent": agent}, layers)


def _build_scheduled_preset(summary: str, robot_layers: PresetLayers, penalty: str) -> Preset:
    """Build a preset whose penalty is ramped in, with a dimensionless psi."""
    return _build_preset(
        summary,
        {task: PSI_SCHEDULES[task] | overrides for task, overrides in robot_layers.items()},
        penalty=penalty,
        psi=3,
        psi_relative=True,
        psi_start=0.4,
        psi_warmup=0.2,
    )


UNPENALIZED_LEARNING_RATES = _build_robot_layers("agent.learning_rate", 5.05e-4, 2.86e-3, 8.41e-4)
PRESETS = {
    "ppo": _build_preset("proximal policy optimisation", UNPENALIZED_LEARNING_RATES),
    "ppo-mean": _build_preset(
        "ppo for the mean of the whole return, for long episodes or heavy-tailed rewards",
        UNPENALIZED_LEARNING_RATES,
        objective_steps=2_000_000,
        objective="mean",
    ),
    "ppo-cvar": _build_preset(
        "ppo for the CVaR of the whole return", UNPENALIZED_LEARNING_RATES, objective="cvar:0.1"
    ),
    "ppo-vpac": _build_preset(
        "ppo with the direct variance penalty",
        _build_robot_layers("agent.psi", 0.0113, 0.00265, 0.00265),
        penalty="direct",
        psi=0.002,
    ),
    "ppo-vaac": _build_preset(
        "ppo with the indirect variance penalty",
        _build_robot_layers("agent.psi", 0.00062, 0.00062, 0.00062),
        penalty="indirect",
        psi=0.002,
    ),
    "ppo-mvpi": _build_preset(
        "ppo with a penalty on the rewards' variance",
        _build_robot_layers("agent.psi", 0.0562, 0.0178, 0.0562),
        penalty="step",
        psi=0.1,
    ),
    "ppo-vpac-scheduled": _build_scheduled_preset(
        "ppo-vpac, once it has learned the task; needs no scale",
        _build_robot_layers("agent.psi", 0.795, 16.1, 7.15),
        penalty="direct",
    ),
    "ppo-downside": _build_scheduled_preset(
        "ppo-vpac for bad surprises only, once it has learned the task; needs no scale",
        _build_robot_layers("agent.psi", 0.397, 3.02, 5.23),
        penalty="downside",
    ),
    "ppo-reliable": _build_preset(
        "ppo-downside with a range of noise in training, for robots that must not fall",
        {
            task: {"steps": RELIABLE_STEPS} | overrides
            for task, overrides in RELIABLE_ROBOT_DEFAULTS.items()
        },
        RELIABLE_STEPS,
        penalty="downside",
        psi=7,
        psi_relative=True,
        psi_start=0.5,
        psi_warmup=0.2,
        extra_std=0.35,
        extra_warmup=0.4,
        average=0.2,
        bounds=1,
        learn_std=False,
        final_std=0.03,
        gae_lambda=0.92,
    ),
}
