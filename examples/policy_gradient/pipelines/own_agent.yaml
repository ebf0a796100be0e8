format: 1
title: An agent of my own against PPO
tasks: [zoo/Execution-v0]
seeds: 5
settings:
  steps: 500_000
baseline: ppo
rows:
  ppo: {agent: ppo}
  cvar-pg: {agent: "cvar_pg:CVaRPolicyGradient"}
