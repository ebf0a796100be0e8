format: 1
order: 0
title: Robots that stay up
description: >
  ppo-reliable has its defaults: 1.5 million steps under a range of noise on its actions, the
  downside penalty, and the average of its late weights. Its baseline ppo-noise has all of that but
  the penalty. Each policy is scored on the plain task, and with an action noise of 0.1. An episode
  that is terminated is a fall. HalfCheetah flips, but never terminates, so there a return below
  3,000 counts as a failure. A row's champion is its seed with the best CVaR on 100 other noisy
  episodes, and then plays 1,000 new ones. The learning curves are of training episodes, which have
  more noise, and on HalfCheetah only 250 steps.

  The defaults were chosen for each task, in 81 tuning runs and 30 runs of an earlier design, on the
  seeds 20 to 29 and from 1000. Only 2 of those runs had no penalty, so the settings that both rows
  share may suit ppo-reliable better than its baseline.
tasks:
  - {env: HalfCheetah-v5, evaluation: {failure: "return_below:3000"}}
  - Hopper-v5
  - Walker2d-v5
seeds: {first: 30, count: 10}
protocol: {episodes: 200}
conditions:
  noisy: {action_noise: 0.1}
vary: {action_noise: [0, 0.1, 0.15, 0.2, 0.3]}
vary_episodes: 20
validation_condition: noisy
validation_episodes: 100
confirmation_episodes: 1000
baseline: ppo-noise
rows:
  ppo-noise:
    agent: ppo-reliable
    settings: {agent.penalty: none, agent.psi: 0}
    objective: "cvar:0.1"
  ppo-reliable:
    agent: ppo-reliable
claims:
  - {says: The penalty lowers the variance, of: variance, lower: ppo-reliable, higher: ppo-noise, condition: noisy}
  - {says: It makes failures rarer, of: failure, lower: ppo-reliable, higher: ppo-noise, condition: noisy}
  - {says: It keeps at least 90% of the mean, of: mean, lower: ppo-noise, share: 0.9, higher: ppo-reliable, condition: noisy}
budgets:
  smoke:
    seeds: 2
    settings: {steps: 512, env: {max_episode_steps: 50}, data: {num_envs: 4, rollout_steps: 64}}
    protocol: {episodes: 10}
    vary_episodes: 10
    validation_episodes: 10
    confirmation_episodes: 10
