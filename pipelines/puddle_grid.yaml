format: 1
order: 2
title: Puddle grid
description: >
  The paper's tabular off-policy experiment: the agents learn from a uniformly random behaviour
  policy, with importance ratios capped at 1. The settings are those of the paper's released code,
  whose results are read off its figures and so are approximate.
tasks: [zoo/PuddleGrid-v0]
seeds: 100
settings:
  episodes: 2500
baseline: offpolicy-ac
rows:
  offpolicy-ac:
    agent: offpolicy-ac
    paper: {PuddleGrid-v0: {mean: 44.5, variance: 220}}
  offpolicy-vaac:
    agent: offpolicy-vaac
    paper: {PuddleGrid-v0: {mean: 34, variance: 510}}
  offpolicy-vpac:
    agent: offpolicy-vpac
    paper: {PuddleGrid-v0: {mean: 44, variance: 180}}
budgets:
  smoke:
    seeds: 2
    settings: {episodes: 40}
    protocol: {episodes: 20}
claims:
  - {says: VPAC's return varies less than AC's, of: variance, lower: offpolicy-vpac, higher: offpolicy-ac}
  - {says: It varies less than VAAC's, of: variance, lower: offpolicy-vpac, higher: offpolicy-vaac}
  - {says: Its mean is above VAAC's, of: mean, lower: offpolicy-vaac, higher: offpolicy-vpac}
