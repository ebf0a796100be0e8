format: 1
order: 4
title: Puddle world
description: >
  The paper's continuous off-policy experiment, on tile coding. offpolicy-vpac has psi 0.005, and
  offpolicy-vpac-mild has 0.001. The settings are those of the paper's released code, whose results
  are read off its figures and so are approximate.
tasks: [zoo/PuddleWorld-v0]
seeds: 50
settings:
  episodes: 4000
baseline: offpolicy-ac
rows:
  offpolicy-ac:
    agent: offpolicy-ac
    paper: {PuddleWorld-v0: {mean: 17.5, variance: 630}}
  offpolicy-vaac:
    agent: offpolicy-vaac
    settings:
      agent: {actor_step: 0.005, value_step: 0.05, risk_step: 0.05}
    paper: {PuddleWorld-v0: {mean: 10, variance: 640}}
  offpolicy-vpac-mild:
    agent: offpolicy-vpac
    settings:
      agent: {psi: 0.001}
    paper: {PuddleWorld-v0: {mean: 17.5, variance: 475}}
  offpolicy-vpac:
    agent: offpolicy-vpac
    settings:
      agent: {psi: 0.005}
    paper: {PuddleWorld-v0: {mean: 15.5, variance: 400}}
budgets:
  smoke:
    seeds: 2
    settings: {episodes: 20, data: {blocks: 2, curve_episodes: 4}}
    protocol: {episodes: 10}
claims:
  - {says: VPAC's return varies less than AC's, of: variance, lower: offpolicy-vpac, higher: offpolicy-ac}
  - {says: It varies less than VAAC's, of: variance, lower: offpolicy-vpac, higher: offpolicy-vaac}
  - {says: Its mean is above VAAC's, of: mean, lower: offpolicy-vaac, higher: offpolicy-vpac}
