"""Runs on each rank: trains several agents in turn, and saves the rank's results."""

import numpy as np
import torch
from helpers import SMALL_PPO, fit_spec
from lightning.pytorch.callbacks import LambdaCallback

from zoo.errors import TrainingError
from zoo.risk import metrics
from zoo.training.resolve import resolve_run

TRAINER = {"accelerator": "cpu", "devices": 1, "num_nodes": 2}


def train_one_batch(ranks):
    """Return the weights after one batch of 8 fixed episodes, which are split among `ranks`."""

    def assign_episodes(trainer, agent):
        collector = trainer.datamodule.collector
        collector.seeds[:] = np.arange(8)[trainer.global_rank :: ranks]
        collector.state = collector._reset(collector.env_indices, collector.state.memory)
        agent.policy.choose = lambda observations, *_: np.sin(3 * observations[:, 2:])

    settings = {
        "steps": 128,
        "agent": {"psi": 0.1, "batch_size": 128, "epochs": 3},
        "data": {"num_envs": 8 // ranks, "rollout_steps": 16},
        "trainer": TRAINER if ranks > 1 else {},
    }
    spec = resolve_run("ppo-vpac", "Pendulum-v1", settings)
    return fit_spec(spec, [LambdaCallback(on_train_start=assign_episodes)]).state_dict()


if __name__ == "__main__":
    results = {}
    for name, env, settings in [
        ("ppo-vpac", "CartPole-v1", SMALL_PPO | {"steps": 10_240}),
        ("ppo-reliable", "Pendulum-v1", SMALL_PPO | {"steps": 5120}),
        ("iqn-static", "zoo/Maintenance-v0", {"steps": 4096, "data.num_envs": 8}),
        ("ppo-cvar", "zoo/Portfolio-v0", SMALL_PPO | {"steps": 2560, "agent.max_failure": 0.5}),
        ("own_agents:TwoOptimisers", "CartPole-v1", SMALL_PPO | {"steps": 1024}),
    ]:
        agent = fit_spec(resolve_run(name, env, settings, {"trainer": TRAINER}))
        seeds = torch.tensor(agent.trainer.datamodule.collector.seeds)
        results[name] = {
            "weights": agent.state_dict(),
            "curve": agent.latest_metrics,
            "seeds": seeds,
        }
    small_settings = {"agent.hidden": [8], "agent.batch_size": 16, "trainer": TRAINER}
    for name, env, settings in [
        ("dsac", "Pendulum-v1", {"steps": 256}),
        ("dsac-cvar", "Box.parquet", {"steps": 150}),
        ("iqn", "Discrete.parquet", {"steps": 130}),
        ("iqn-static", "Discrete.parquet", {"steps": 130, "agent.thresholds": 16}),
    ]:
        results[name, env] = fit_spec(resolve_run(name, env, settings, small_settings)).state_dict()
    for name, settings in [
        ("ppo-cvar", SMALL_PPO | {"steps": 2560, "env.backend": "torch"}),
        ("pathwise-cvar", {"episodes": 512, "data.num_envs": 32}),
    ]:
        spec = resolve_run(name, "zoo/Execution-v0", settings, {"trainer": TRAINER})
        results[name, "tensors"] = fit_spec(spec).state_dict()
    results["one_batch"] = train_one_batch(2)
    rank = agent.global_rank

    try:
        fit_spec(
            resolve_run("own_agents:PlainBackward", "CartPole-v1", SMALL_PPO, {"trainer": TRAINER})
        )
    except TrainingError as error:
        results["error"] = str(error)

    cvar = metrics.CVaR(0.25)
    if rank:
        cvar.update(torch.arange(1, 11, dtype=torch.float64))
    results["pooled"] = [cvar.compute().item(), metrics.Variance().compute().item()]
    torch.save(results, f"rank-{rank}.pt")
