"""The defaults of `iqn`, `qrdqn` and `iqn-static` for each type of run."""

from zoo.agents.settings import Preset

# Steps of a finite environment are cheap, and estimating a tail needs many of them.
FINITE_DEFAULTS: dict[str, object] = {
    "steps": 600_000,
    "agent.hidden": [64, 64],
    "agent.batch_size": 128,
    "agent.learning_rate": 5e-3,
    "agent.target_rate": 0.1,
    "agent.mean_weight": 1,
    "data.num_envs": 64,
    "data.rollout_steps": 32,
    "data.steps_per_update": 100,
    "data.buffer_size": 100_000,  # n-step targets from old steps would mix in earlier policies
    "data.warmup_steps": 10_000,
    "data.final_epsilon": 0.1,
}
SHORT_DATASET_DEFAULTS: dict[str, object] = {
    "steps": 5000,
    "agent.gamma": 1,
    "agent.hidden": [64, 64],
    "agent.learning_rate": 3e-3,
    "agent.target_rate": 0.1,
    "agent.mean_weight": 1,
}


def _build_preset(
    summary: str,
    defaults: dict[str, object],
    finite: dict[str, object],
    short_dataset: dict[str, object],
) -> Preset:
    """Build a preset from one agent's additions to the shared defaults and overrides."""
    overrides: dict[str, dict[str, object]] = {
        "box": {"agent.hidden": [128, 128], "data.buffer_size": 100_000},
        "finite": FINITE_DEFAULTS | finite,
        "images": {
            "steps": 500_000,
            "agent": {"hidden": [128], "learning_rate": 1e-3, "target_rate": 0.01},
            "data": {"steps_per_update": 16, "warmup_steps": 5000, "buffer_size": 100_000},
        },
        "atari": {
            "steps": 10_000_000,
            "agent": {"hidden": [512], "learning_rate": 1e-4, "target_rate": 0.002},
            "data": {"steps_per_update": 8, "warmup_steps": 20_000, "exploration": 0.05},
        },
        "log": {"steps": 20_000, "agent.batch_size": 256, "agent.level_draws": 32},
        "log short": SHORT_DATASET_DEFAULTS | short_dataset,
        "log short small": {"steps": 1500},  # more would overfit
        "init": {"data": {"exploration": 0, "random_warmup": False}},
    }
    return Preset(summary, {"steps": 100_000, **defaults}, overrides)


PRESETS = {
    "iqn": _build_preset(
        "implicit quantile network, acting on any risk measure",
        defaults={},
        finite={
            "agent.levels": 256,
            "agent.trained_levels": 16,
            "agent.learning_rate": 1e-2,
            "agent.target_rate": 0.05,
            "data.n_step": 20,
            "data.exploration": 0.3,
        },
        short_dataset={"agent.levels": 256},
    ),
    "qrdqn": _build_preset(
        "the same with fixed quantiles",
        defaults={"agent.implicit": False},
        finite={"data.n_step": 10},
        short_dataset={},
    ),
}
STATIC_PRESETS = {
    "iqn-static": _build_preset(
        "the best CVaR of the whole return, for any alpha",
        defaults={"agent.risk": "cvar:0.1"},
        finite={
            "agent.target_levels": 4,
            "agent.levels": 32,
            "agent.thresholds": 256,
            "agent.learning_rate": 3e-3,
            "data.n_step": 5,
            "data.buffer_size": 1_000_000,
        },
        short_dataset={"agent.trained_levels": 4, "agent.target_levels": 4, "agent.levels": 16},
    )
}
