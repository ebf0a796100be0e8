tasks: [zoo/TwoFlips-v0]
seeds: 2
protocol: {episodes: 20}
validation_episodes: 2
tuning:
  trials: 2
  seeds: [1000]
  episodes: 20
rows:
  ac:
    agent: ac
    settings: {episodes: 20, data.blocks: 2}
    search:
      agent.actor_step: [0.01, 0.1]
    tasks:
      TwoFlips-v0:
        agent: {actor_step: 0.01}
  ppo:
    agent: ppo
    settings:
      steps: 64
      agent.hidden: [4]
      data: {num_envs: 4, rollout_steps: 8}
