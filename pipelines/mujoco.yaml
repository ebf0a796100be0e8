format: 1
order: 7
title: MuJoCo
description: >
  The paper's table. ppo-vpac is its algorithm, with a constant psi; ppo-vaac is its baseline, and
  ppo-mvpi a later one. ppo-downside is ours: it counts only bad surprises, and brings its penalty
  in gradually, on a schedule. ppo-vpac-scheduled has the paper's penalty on that schedule. An
  episode that is terminated is a fall. HalfCheetah flips, but never terminates, so there a return
  below 3,000 counts as a failure. Each policy is scored on the plain task, and under a noise of 0.1
  on its actions, which no row had in training.

  The set-up differs from the paper's. Runs have 600,000 steps on HalfCheetah and 750,000 on the
  others, against 25 to 41 million. The tasks are Gymnasium's v5, not v2, and
  each episode draws a new start, not a fixed one. In every row the noise of the actions falls
  during training, which by itself removes much of PPO's variance. ppo-vaac takes every state as a
  start, where the paper's code keeps the value of the episode's first state. Gamma is 0.99 on
  HalfCheetah and 0.995 on the others, for all rows.

  Each row had the same small search on each task: 4 trials of 400,000 steps on one tuning seed,
  over the learning rate for ppo and over psi for the others. The settings that all rows share, and
  the form of ppo-downside, were chosen beforehand in runs of ppo and about 100 of ppo-downside on
  tuning seeds, scored on the plain task. The ranges of psi for ppo-vpac-scheduled come from 63 runs,
  which were scored under the noise too, and lie higher than those of ppo-downside. The other
  penalties had no such runs. Seeds 0 to 3 had a part in the choice of ppo-downside, and 10 to 19 in
  that of the noise, so the table's seeds begin at 40.

  The rule for seeds was fixed before any of them was scored. Every row has 10. A row and ppo get the
  paper's 20 on all tasks, and the verdicts are those of all 20, in two cases. One is that
  ppo-downside has no verdict against ppo on its variance under noise on some task. The other is that
  ppo-vpac has none there, and the ends of its variance ratio's interval are more than a factor of 4
  apart. Both came about, so these verdicts are from a second look at the data. Their p is not
  corrected for that: with two looks, the usual bar for each is about 0.03, not 0.05 (Pocock 1977).
settings:
  data: {rollout_steps: 128}
tasks:
  - env: HalfCheetah-v5
    settings:
      steps: 600_000
      agent: &cheetah {learning_rate: 0.0006, log_std: -1, final_std: 0.01}
    evaluation: &flipped {failure: "return_below:3000"}
  - env: Hopper-v5
    settings:
      steps: 750_000
      agent: &hopper {learning_rate: 0.0017, gamma: 0.995, gae_lambda: 0.97}
  - env: Walker2d-v5
    settings:
      steps: 750_000
      agent: &walker {gamma: 0.995}
seeds: {first: 40, count: 20}
protocol: {episodes: 200}
conditions:
  noisy: {action_noise: 0.1}
vary: {action_noise: [0, 0.05, 0.1, 0.2]}
vary_episodes: 20
validation_episodes: 50
tuning: {trials: 4, seeds: [1000], episodes: 30, settings: {steps: 400_000}}
baseline: ppo
rows:  # the settings under tasks are those that zoo tune found; reports/tuning has its trials
  ppo:
    agent: ppo
    tasks:
      HalfCheetah-v5: {agent: {learning_rate: 0.000505}}
      Hopper-v5: {agent: {learning_rate: 0.00286}}
      Walker2d-v5: {agent: {learning_rate: 0.000841}}
    search:
      agent.learning_rate: {low: 5.0e-4, high: 2.0e-3, log: true}
    search_by_task:  # from half to twice the task's own rate
      HalfCheetah-v5:
        agent.learning_rate: {low: 3.0e-4, high: 1.2e-3, log: true}
      Hopper-v5:
        agent.learning_rate: {low: 8.5e-4, high: 3.4e-3, log: true}
    paper:
      HalfCheetah-v5: {mean: 1557, variance: 160_000}
      Hopper-v5: {mean: 1944, variance: 660_000}
      Walker2d-v5: {mean: 3058, variance: 1_210_000}
  ppo-vaac:
    agent: ppo-vaac
    seeds: 10
    tasks:
      HalfCheetah-v5: {agent: {psi: 0.00062}}
      Hopper-v5: {agent: {psi: 0.00062}}
      Walker2d-v5: {agent: {psi: 0.00062}}
    search:
      agent.psi: {low: 3.0e-4, high: 0.1, log: true}
    paper:
      HalfCheetah-v5: {mean: 1525, variance: 80_000}
      Hopper-v5: {mean: 1991, variance: 650_000}
      Walker2d-v5: {mean: 3102, variance: 1_250_000}
  ppo-mvpi:
    agent: ppo-mvpi
    seeds: 10
    tasks:
      HalfCheetah-v5: {agent: {psi: 0.0562}}
      Hopper-v5: {agent: {psi: 0.0178}}
      Walker2d-v5: {agent: {psi: 0.0562}}
    search:
      agent.psi: {low: 0.01, high: 1, log: true}
  ppo-vpac:
    agent: ppo-vpac
    tasks:
      HalfCheetah-v5: {agent: {psi: 0.0113}}
      Hopper-v5: {agent: {psi: 0.00265}}
      Walker2d-v5: {agent: {psi: 0.00265}}
    search:
      agent.psi: {low: 3.0e-4, high: 0.1, log: true}
    paper:
      HalfCheetah-v5: {mean: 1373, variance: 10_000}
      Hopper-v5: {mean: 1624, variance: 400_000}
      Walker2d-v5: {mean: 2625, variance: 920_000}
  ppo-vpac-scheduled:
    agent: ppo-vpac-scheduled
    seeds: 10
    tasks:  # the schedules are those of ppo-downside
      HalfCheetah-v5: {agent: {psi_relative: false, psi_start: 0, psi_warmup: 0.8, psi: 0.795}}
      Hopper-v5: {agent: {psi_start: 0.5, psi: 16.1}}
      Walker2d-v5: {agent: {psi: 7.15}}
    search:
      agent.psi: {low: 5, high: 13, log: true}
    search_by_task:
      HalfCheetah-v5:
        agent.psi: {low: 0.4, high: 1.2, log: true}
      Hopper-v5:
        agent.psi: {low: 7.5, high: 18, log: true}
  ppo-downside:
    agent: ppo-downside
    tasks:
      # It cannot fall, so the penalty may start at once, and need not ease off after a flip.
      HalfCheetah-v5: {agent: {psi_relative: false, psi_start: 0, psi_warmup: 0.8, psi: 0.397}}
      Hopper-v5: {agent: {psi_start: 0.5, psi: 3.02}}
      Walker2d-v5: {agent: {psi: 5.23}}
    search:
      agent.psi: {low: 2, high: 6, log: true}
    search_by_task:
      HalfCheetah-v5:
        agent.psi: {low: 0.2, high: 0.6, log: true}
claims:
  - {says: VPAC's return varies less than PPO's, of: variance, lower: ppo-vpac, higher: ppo}
  - {says: It does so under noise, of: variance, lower: ppo-vpac, higher: ppo, condition: noisy}
  - {says: It varies less than VAAC's, of: variance, lower: ppo-vpac, higher: ppo-vaac, condition: noisy}
  - {says: It keeps at least 80% of PPO's mean, of: mean, lower: ppo, share: 0.8, higher: ppo-vpac, condition: noisy}
  - {says: "Ours: ppo-downside varies less than PPO", of: variance, lower: ppo-downside, higher: ppo, condition: noisy}
  - {says: "Ours: it keeps at least 90% of PPO's mean", of: mean, lower: ppo, share: 0.9, higher: ppo-downside, condition: noisy}
  - {says: "With our schedule, VPAC varies less than PPO", of: variance, lower: ppo-vpac-scheduled, higher: ppo, condition: noisy}
  - {says: "With it, VPAC keeps at least 90% of PPO's mean", of: mean, lower: ppo, share: 0.9, higher: ppo-vpac-scheduled, condition: noisy}
  - {says: "Ours: the schedule lowers VPAC's variance", of: variance, lower: ppo-vpac-scheduled, higher: ppo-vpac, condition: noisy}
  - {says: "Ours: counting only bad surprises lowers it further", of: variance, lower: ppo-downside, higher: ppo-vpac-scheduled, condition: noisy}
budgets:
  smoke:
    seeds: 2
    settings: {steps: 512, env: {max_episode_steps: 50}, data: {num_envs: 4, rollout_steps: 64}}
    protocol: {episodes: 10}
    vary_episodes: 10
    validation_episodes: 10
  paper:
    seeds: 20
    rows:
      ppo-vaac: {seeds: 20}
      ppo-mvpi: {seeds: 20}
      ppo-vpac-scheduled: {seeds: 20}
    tasks:
      - {env: HalfCheetah-v5, settings: {steps: 24_576_000, agent: *cheetah}, evaluation: *flipped}
      - {env: Hopper-v5, settings: {steps: 24_576_000, agent: *hopper}}
      - {env: Walker2d-v5, settings: {steps: 40_960_000, agent: *walker}}
    settings:
      data: {num_envs: 8, rollout_steps: 2048}
    protocol: {fixed_start: true}
