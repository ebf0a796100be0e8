format: 1
order: 10
title: Learning from logs
description: >
  The agents never play. Each seed learns from a log of its own, and its policy is then scored on
  the task. On the finite tasks the log is of the policy with the best mean, with 30% of uniform
  actions. On the others it is of the even schedule or the delta hedge, with normal noise of 0.15.

  The agents have their defaults, which were tuned on such logs with other seeds. They hold out a
  fifth of each log, and two fifths of those of 5,000 episodes, and do not train on that part.
tasks:
  - {label: Diagnosis-1k, env: zoo/Diagnosis-v0, record: &small {policy: optimal, uniform: 0.3, episodes: 1000}}
  - {label: Diagnosis-10k, env: zoo/Diagnosis-v0, record: &large {policy: optimal, uniform: 0.3, episodes: 10_000}}
  - {label: Maintenance-1k, env: zoo/Maintenance-v0, record: *small}
  - {label: Maintenance-10k, env: zoo/Maintenance-v0, record: *large}
  - {label: Portfolio-1k, env: zoo/Portfolio-v0, record: *small}
  - {label: Portfolio-10k, env: zoo/Portfolio-v0, record: *large}
  - label: Execution-5k
    env: zoo/Execution-v0
    record: {policy: "zoo.envs.execution:even_schedule", noise: 0.15, episodes: 5000}
    episodes: 100_000
  - label: Hedging-5k
    env: zoo/Hedging-v0
    record: {policy: "zoo.envs.hedging:delta_hedge", noise: 0.15, episodes: 5000}
    episodes: 100_000
seeds: 10
settings: {half_weights: true}  # to keep the repository small
validation_episodes: 10_000
rows:
  iqn-static:
    agent: iqn-static
    only: [Diagnosis-1k, Diagnosis-10k, Maintenance-1k, Maintenance-10k, Portfolio-1k, Portfolio-10k]
  dsac-cvar:
    agent: dsac-cvar
    only: [Execution-5k, Hedging-5k]
    seeds: 5
  band:
    policy: zoo.envs.hedging:whalley_wilmott
    only: [Hedging-5k]
    seeds: 5
claims:
  - {says: iqn-static has a better CVaR than the logging policy, of: cvar, lower: logging-policy, higher: iqn-static}
  - {says: dsac-cvar has a better CVaR than the logging policy, of: cvar, lower: logging-policy, higher: dsac-cvar}
  - {says: dsac-cvar beats the band, of: cvar, lower: band, higher: dsac-cvar}
budgets:
  smoke:
    seeds: 1
    settings: {steps: 256}
    protocol: {episodes: 100}
    validation_episodes: 100
