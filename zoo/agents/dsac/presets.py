"""The defaults of `dsac` for each type of run."""

from zoo.agents.settings import Preset

DEFAULTS = {
    "steps": 100_000,
    "data": {
        "num_envs": 4,
        "rollout_steps": 4,
        "steps_per_update": 1,
        "buffer_size": 1_000_000,
        "n_step": 1,
        "exploration": 0,
        "final_epsilon": 0,
    },
}
OVERRIDES: dict[str, dict[str, object]] = {
    "mujoco": {"steps": 300_000, "agent.hidden": [256, 256], "data.warmup_steps": 5000},
    "agent.objective": {"agent.gamma": 1},
    "agent.objective short": {
        "agent": {"learning_rate": 2e-3, "anneal": True, "target_rate": 0.02},
        "data": {"num_envs": 16, "steps_per_update": 4},
    },
    "log": {"steps": 20_000, "agent.anneal": True},
    "log agent.objective short": {"steps": 6000},
    "init": {"data.random_warmup": False},
}
PRESETS = {
    "dsac": Preset("soft actor-critic with quantile critics, for Box actions", DEFAULTS, OVERRIDES),
    "dsac-cvar": Preset(
        "dsac for the CVaR of the whole return",
        DEFAULTS | {"agent.objective": "cvar:0.1"},
        OVERRIDES,
    ),
}
