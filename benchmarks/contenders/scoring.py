"""Read one job as JSON, and print a policy's mean return on unmodified Gymnasium."""

import json
import sys
from types import SimpleNamespace

import gymnasium

job = SimpleNamespace(**json.loads(sys.argv[1]))


def report_mean_return(policy):
    env = gymnasium.make(job.env)
    total_reward = 0.0
    for episode in range(job.episodes):
        observation, _ = env.reset(seed=10_000 + episode)
        done = False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total_reward += float(reward)
            done = terminated or truncated
    print(json.dumps({"score": total_reward / job.episodes}))
