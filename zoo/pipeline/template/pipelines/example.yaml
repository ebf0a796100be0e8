format: 1
title: A first study
description: PPO with and without the variance penalty, on a machine that can break down.
tasks: [zoo/Maintenance-v0]
seeds: 5
settings:
  steps: 100_000
baseline: ppo
rows:
  ppo: {agent: ppo}
  ppo-vpac:
    agent: ppo-vpac
    settings:
      agent: {psi: 0.1}
budgets:
  smoke:
    settings: {steps: 2048}
