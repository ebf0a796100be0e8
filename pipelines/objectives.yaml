format: 1
order: 8
title: Objectives
description: >
  PPO is told what to maximise, with the same defaults on every task. ppo-mean maximises the mean,
  ppo-cvar the CVaR(0.1) of the whole return, and ppo-entropic the entropic measure at 1. ppo-vpac
  is the paper's variance penalty, with the psi of the study of tail risk. The gap is from the CVaR
  of the policy with the best mean up to the best CVaR, both solved exactly on the finite tasks.

  The rows do not have equal effort. ppo-cvar and ppo-entropic take 2 million steps, and their
  defaults were tuned on these tasks and on long episodes, with other seeds. ppo-mean takes a third of that or less, and so
  does ppo-vpac, whose psi was not tuned again for the continuous tasks.

  dsac-cvar has the same objective as ppo-cvar, but only 100,000 steps, and 5 seeds. Its defaults
  were also tuned on these tasks with other seeds. So were those of pathwise-cvar, which has the
  gradients of the environment and 512,000 episodes, and 4 seeds.

  The two continuous tasks have no exact solver here, so their textbook rules stand beside the
  agents: the even schedule, which has the best mean on Execution, and on Hedging the Black-Scholes
  delta and the band of Whalley and Wilmott.
tasks:
  - zoo/Diagnosis-v0
  - zoo/Maintenance-v0
  - zoo/Portfolio-v0
  - {env: zoo/Execution-v0, episodes: 100_000}
  - {env: zoo/Hedging-v0, episodes: 100_000}
seeds: 10
settings: {half_weights: true}  # to keep the repository small
validation_episodes: 10_000
baseline: ppo-mean
rows:
  ppo-mean:
    agent: ppo-mean
    settings: {steps: 500_000}
  ppo-vpac:
    agent: ppo-vpac
    settings: {agent.psi: 0.1}
    tasks:
      Execution-v0: {steps: 500_000}
      Hedging-v0: {steps: 500_000}
  ppo-cvar:
    agent: ppo-cvar
  ppo-entropic:
    agent: ppo
    only: [Execution-v0]
    settings: {agent.objective: "entropic:1"}
  dsac-cvar:
    agent: dsac-cvar
    only: [Execution-v0, Hedging-v0]
    seeds: 5
  pathwise-cvar:
    agent: pathwise-cvar
    seeds: 4
    only: [Execution-v0, Hedging-v0]
  even-schedule:
    policy: zoo.envs.execution:even_schedule
    only: [Execution-v0]
    objective: "entropic:1"
  delta-hedge:
    policy: zoo.envs.hedging:delta_hedge
    only: [Hedging-v0]
  band:
    policy: zoo.envs.hedging:whalley_wilmott
    only: [Hedging-v0]
claims:
  - {says: Asking for CVaR gives a better CVaR than asking for the mean, of: cvar, lower: ppo-mean, higher: ppo-cvar}
  - {says: It gives a better CVaR than the variance penalty, of: cvar, lower: ppo-vpac, higher: ppo-cvar}
  - {says: It beats the even schedule, of: cvar, lower: even-schedule, higher: ppo-cvar}
  - {says: It beats the band, of: cvar, lower: band, higher: ppo-cvar}
  - {says: Gradients through the environment beat PPO, of: cvar, lower: ppo-cvar, higher: pathwise-cvar}
  - {says: dsac-cvar beats the even schedule, of: cvar, lower: even-schedule, higher: dsac-cvar}
  - {says: dsac-cvar beats the band, of: cvar, lower: band, higher: dsac-cvar}
budgets:
  smoke:
    tasks: [zoo/Diagnosis-v0, zoo/Maintenance-v0, zoo/Portfolio-v0, zoo/Execution-v0, zoo/Hedging-v0]
    seeds: 1
    settings: {steps: 8192}
    rows: {pathwise-cvar: {seeds: 1, settings: {steps: null, episodes: 2048}}}
    protocol: {episodes: 100}
    validation_episodes: 100
