format: 1
order: 1
title: Four rooms
description: >
  The paper's tabular on-policy experiment. The short way to the goal crosses a corridor with noisy
  rewards of mean zero. Rows with a plain agent name have the settings of the paper's released code,
  whose results are read off its figures and so are approximate.

  vpac-default is what zoo train vpac gives, and ac-tuned is the baseline after as much tuning.
tasks: [zoo/FourRooms-v0]
seeds: {first: 100, count: 100}
settings:
  episodes: 1000
baseline: ac
rows:
  ac:
    agent: ac
    settings:
      agent: {all_actions: false, actor_step: 0.01, risk_step: 0.5, final_critic_step: 1, actor_init: 1, critic_init: 1}
    paper: {FourRooms-v0: {mean: 43, variance: 253}}
  vaac:
    agent: vaac
    paper: {FourRooms-v0: {mean: 26, variance: 450}}
  vaac-td:
    agent: vaac-td
    paper: {FourRooms-v0: {mean: 41.5, variance: 135}}
  vpac:
    agent: vpac
    settings:
      agent: {psi: 0.015, all_actions: false, actor_step: 0.01, risk_step: 0.5, final_critic_step: 1, actor_init: 1, critic_init: 1}
    paper: {FourRooms-v0: {mean: 43, variance: 62}}
  ac-tuned:
    agent: ac
    settings:
      agent: {actor_step: 0.003, value_step: 0.7}
  vpac-default:
    agent: vpac
budgets:
  smoke:
    seeds: 3
    settings: {episodes: 40}
    protocol: {episodes: 20}
claims:
  - {says: VPAC's return varies less than AC's, of: variance, lower: vpac, higher: ac}
  - {says: It keeps at least 95% of AC's mean, of: mean, lower: ac, share: 0.95, higher: vpac}
  - {says: It varies less than VAAC's, of: variance, lower: vpac, higher: vaac}
  - {says: "It varies less than VAAC's with TD critics", of: variance, lower: vpac, higher: vaac-td}
