"""The bundled environments."""

import gymnasium

# Each name's entry point and time limit. An environment with its own horizon ends by termination.
BUNDLED_ENVS = {
    "FourRooms": ("grids:FourRooms", 500),
    "PuddleGrid": ("grids:PuddleGrid", 500),
    "PuddleWorld": ("puddle_world:PuddleWorld", 5000),
    "Diagnosis": ("applications:Diagnosis", None),
    "Maintenance": ("applications:Maintenance", None),
    "Portfolio": ("applications:Portfolio", None),
    "TwoFlips": ("applications:TwoFlips", None),
    "Hedging": ("hedging:Hedging", None),
    "Execution": ("execution:Execution", None),
    "Inventory": ("inventory:Inventory", None),
    "LostSales": ("lost_sales:LostSales", 200),
}
VECTORIZED_ENVS = ("Hedging", "Execution", "Inventory")


def register_envs() -> None:
    """Register each bundled environment with Gymnasium as `zoo/NAME-v0`."""
    for name, (entry_point, time_limit) in BUNDLED_ENVS.items():
        path = f"zoo.envs.{entry_point}"
        vector_path = f"{path}Vector" if name in VECTORIZED_ENVS else None
        gymnasium.register(
            f"zoo/{name}-v0", path, max_episode_steps=time_limit, vector_entry_point=vector_path
        )
