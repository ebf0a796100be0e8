# default, or a budget that the studies name, such as smoke.
budget: default
# Git stores every evaluation, so that make repro changes nothing on another processor.
tracked_evaluations:
  - estimators
  - four_rooms
  - frontier
  - limits
  - logs
  - long_episodes
  - mujoco
  - objectives
  - puddle_grid
  - puddle_world
  - robots
  - tail_risk
