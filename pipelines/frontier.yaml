format: 1
order: 5
title: The mean-variance frontier
description: >
  Four rooms as psi varies, beside the planner that is greedy in the exact Q - psi sigma. vpac,
  vaac and vaac-td have the paper's step sizes, and vpac-all-actions has the defaults. The warm-up
  rows raise psi from 0 over the first 10% or 50% of the episodes. The cut is against the
  actor-critic without a penalty.
tasks: [zoo/FourRooms-v0]
seeds: 20
settings:
  episodes: 1000
  data: {blocks: 2, curve_episodes: 0}
baseline: ac
rows:
  ac:
    agent: ac
    settings: &paper
      agent: {all_actions: false, actor_step: 0.01, risk_step: 0.5, final_critic_step: 1, actor_init: 1, critic_init: 1}
    sweep: {agent.psi: [0]}
  vpac:
    agent: vpac
    settings: *paper
    sweep: &psis
      agent.psi: [0.002, 0.005, 0.01, 0.015, 0.03, 0.05, 0.1]
  vpac-warmup-10:
    agent: vpac
    settings: {<<: *paper, agent.psi_warmup: 0.1}
    sweep: *psis
  vpac-warmup-50:
    agent: vpac
    settings: {<<: *paper, agent.psi_warmup: 0.5}
    sweep: *psis
  vpac-all-actions:
    agent: vpac
    sweep: *psis
  vaac-td:
    agent: vaac-td
    sweep: *psis
  vaac:
    agent: vaac
    sweep: *psis
protocol:
  episodes: 200
budgets:
  smoke:
    seeds: 1
    settings: {episodes: 10}
    protocol: {episodes: 2}
