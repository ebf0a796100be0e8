format: 1
title: A downside penalty against VPAC
tasks: ["shop:Shop-v0"]
seeds: 5
settings:
  steps: 150_000
  agent: {gamma: 1}
baseline: ppo-vpac
rows:
  ppo-vpac:
    agent: ppo-vpac
    settings:
      agent: {psi: 0.02}
  downside:
    agent: ppo-vpac
    settings:
      agent: {psi: 0.25, penalty: "shop:Downside"}
