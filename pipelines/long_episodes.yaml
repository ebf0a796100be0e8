format: 1
order: 8
title: Long episodes
description: >
  A year of daily orders under heavy-tailed demand, a year of daily hedging, and 200 periods of the
  lost-sales problem. ppo-cvar maximises the CVaR(0.1) of the whole return,
  and ppo-mean its mean. Every row has its defaults.

  The rows do not have equal effort. With their final selection, ppo-cvar takes 5 million steps and
  ppo-mean half as many, and their defaults were tuned on these environments with other seeds. ppo
  and ppo-vpac take 1 million steps, were not tuned on them, and have fewer seeds. The row rule
  is the base stock on Inventory and the band of Whalley and Wilmott on Hedging, both tuned for
  CVaR, and the capped base stock on LostSales. That one and lean-base-stock were tuned for the mean.
tasks:
  - {env: zoo/Inventory-v0, episodes: 10_000}
  - {label: Hedging-250, env: zoo/Hedging-v0, settings: {env.horizon: 250}, episodes: 10_000}
  - {label: LostSales-2, env: zoo/LostSales-v0, episodes: 2000}
  - {label: LostSales-4, env: zoo/LostSales-v0, settings: {env.lead_time: 4}, episodes: 2000}
seeds: {first: 10, count: 10}
validation_episodes: 2000
baseline: rule
rows:
  rule:
    tasks:
      Inventory-v0: {policy: "zoo.envs.inventory:base_stock"}
      Hedging-250: {policy: "zoo.envs.hedging:one_year_band"}
      LostSales-2: {policy: "zoo.envs.lost_sales:capped_base_stock"}
      LostSales-4: {policy: "zoo.envs.lost_sales:capped_base_stock"}
  ppo:
    agent: ppo
    only: [Inventory-v0]
    seeds: 4
  ppo-vpac:
    agent: ppo-vpac
    only: [Inventory-v0]
    seeds: 3
  ppo-mean:
    agent: ppo-mean
    only: [Inventory-v0, LostSales-2, LostSales-4]
  ppo-cvar:
    agent: ppo-cvar
    only: [Inventory-v0, Hedging-250]
  lean-base-stock:
    policy: zoo.envs.inventory:lean_base_stock
    only: [Inventory-v0]
  delta-hedge:
    policy: zoo.envs.hedging:delta_hedge
    only: [Hedging-250]
claims:
  - {says: Asking for CVaR gives a better CVaR than plain PPO, of: cvar, lower: ppo, higher: ppo-cvar}
  - {says: It beats the tuned rule, of: cvar, lower: rule, higher: ppo-cvar}
  - {says: It beats the delta hedge, of: cvar, lower: delta-hedge, higher: ppo-cvar}
budgets:
  smoke:
    tasks:
      - zoo/Inventory-v0
      - {label: Hedging-250, env: zoo/Hedging-v0, settings: {env.horizon: 250}}
      - {label: LostSales-2, env: zoo/LostSales-v0}
      - {label: LostSales-4, env: zoo/LostSales-v0, settings: {env.lead_time: 4}}
    seeds: 1
    settings: {steps: 8192}
    protocol: {episodes: 100}
    validation_episodes: 100
