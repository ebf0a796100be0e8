format: 1
order: 6
title: Tail risk
description: >
  Three tasks whose exact optimum of CVaR(0.1) is known. iqn-cvar and iqn-wang choose each action by
  a distortion of the remaining return, which is the usual recipe. iqn-static maximises the CVaR of
  the whole return. The gap is from the CVaR of the policy with the best mean up to the best CVaR.
  The critic's error is that of the CVaR which it predicts at the start, in standard deviations of
  the return.
tasks: [zoo/Diagnosis-v0, zoo/Maintenance-v0, zoo/Portfolio-v0]
seeds: {first: 10, count: 10}
settings: {half_weights: true}  # to keep the repository small
baseline: iqn
rows:
  iqn:
    agent: iqn
  iqn-cvar:
    agent: iqn
    settings:
      agent: {risk: "cvar:0.1"}
  iqn-wang:
    agent: iqn
    settings:
      agent: {risk: "wang:-0.75"}
  iqn-static:
    agent: iqn-static
  ppo-vpac:
    agent: ppo-vpac
    settings:
      agent: {psi: 0.1}
budgets:
  smoke:
    seeds: 1
    settings: {steps: 4096}
    protocol: {episodes: 10}
