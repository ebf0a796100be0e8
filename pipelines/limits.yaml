format: 1
order: 9
title: Limits
description: >
  The best mean with a limit on the chance of failure, which the policy with the best mean breaks on
  each of these tasks. ppo-limited is PPO with agent.max_failure, and the same defaults on every
  task. ppo has no limit, and ppo-vpac has the paper's variance penalty, with the psi of the study
  of tail risk. Every policy's mean and chance of failure are solved exactly, and so is the best
  mean within the limit. ppo-limited takes 2 million steps with its final check, and its defaults
  were tuned on these tasks with other seeds. The other rows keep their default of 200,000 steps.
tasks: [zoo/Diagnosis-v0, zoo/Maintenance-v0, zoo/Portfolio-v0]
seeds: 10
baseline: ppo
rows:
  ppo:
    agent: ppo
    settings: {half_weights: true}  # to keep the repository small; a limit does not allow it
  ppo-vpac:
    agent: ppo-vpac
    settings: {agent.psi: 0.1, half_weights: true}
  ppo-limited:
    agent: ppo
    tasks:
      Diagnosis-v0: {agent.max_failure: 0.005}
      Maintenance-v0: {agent.max_failure: 0.03}
      Portfolio-v0: {agent.max_failure: 0.2}
claims:
  - {says: The limit lowers the chance of failure, of: failure, lower: ppo-limited, higher: ppo}
budgets:
  smoke:
    seeds: 1
    settings: {steps: 8192}
    protocol: {episodes: 100}
