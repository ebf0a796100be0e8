"""Stable-Baselines3, sb3-contrib and SBX, which share an interface."""

import importlib

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from timing import record_progress, report_rate, time_calls, workload

torch.set_num_threads(1)
library = importlib.import_module(workload.library)


class ProgressCallback(BaseCallback):
    def _on_rollout_start(self):
        record_progress(self.num_timesteps)

    def _on_training_end(self):
        record_progress(self.num_timesteps)

    def _on_step(self):
        return True


env = make_vec_env(workload.env, workload.envs, seed=0)
common_options = {"batch_size": workload.batch, "device": "cpu", "seed": 0}
if workload.method == "qrdqn":
    model = library.QRDQN(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        buffer_size=20_000,
        learning_starts=1000,
        train_freq=16,
        gradient_steps=16,
        n_steps=workload.n_step,
        policy_kwargs={"net_arch": workload.hidden, "n_quantiles": workload.levels},
        **common_options,
    )
elif workload.method == "dsac":  # TQC has the same networks: an actor and two quantile critics
    model = library.TQC(
        "MlpPolicy",
        env,
        learning_starts=256,
        train_freq=8,
        gradient_steps=8 * workload.envs,
        policy_delay=1,
        policy_kwargs={"net_arch": workload.hidden, "n_quantiles": workload.levels, "n_critics": 2},
        **common_options,
    )
else:
    model = library.PPO(
        "MlpPolicy",
        env,
        n_steps=workload.rollout,
        n_epochs=workload.epochs,
        policy_kwargs={"net_arch": workload.hidden},
        **common_options,
    )
if workload.method == "act":
    observation = env.reset()[0]
    time_calls(lambda: model.predict(observation))
else:
    model.learn(workload.steps, ProgressCallback())
report_rate()
