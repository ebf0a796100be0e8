format: 1
kind: estimators
order: 3
title: Direct against indirect variance
description: >
  The paper's central claim, measured. For a fixed policy on four rooms (the best one, with 30% of
  uniform actions), both estimators learn the variance of each state and action from the same
  steps. The error is against the exact variance, weighted by visits, and "negative" is the share
  of visits at which the estimate is below zero. Each estimator has its own best step size, chosen
  on other seeds.

  The values are exact, or exact plus a fixed error with a standard deviation of 2, or learned
  alongside. The traces have lambda 0.9. Off-policy, the behaviour adds 10% of uniform actions, and
  the target is the variance of the importance-weighted return.

  Learned values start at 0, and those errors are still falling at the end.
env: zoo/FourRooms-v0
policy_epsilon: 0.3
episodes: 5000
seeds: 30
tuning_seeds: [1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009]
step_sizes: [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5]
value_step: 0.1
conditions:
  exact-values: {values: exact}
  noisy-values: {values: exact, value_noise: 2}
  learned-values: {values: learned}
  traces: {values: learned, trace: 0.9}
  off-policy: {values: learned, behaviour_epsilon: 0.1}
budgets:
  smoke: {seeds: 2, tuning_seeds: [1000], episodes: 50}
claims:
  - {says: The direct estimator has the smaller error, of: error, lower: direct, higher: indirect}
