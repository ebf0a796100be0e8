"""PPO in Stable-Baselines3 or SBX, with the tuned settings of the RL Baselines3 Zoo.

They are those of HalfCheetah-v4 and Hopper-v4 in hyperparams/ppo.yml of
https://github.com/DLR-RM/rl-baselines3-zoo, at commit 208b6fd.
"""

import importlib

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from stopping import exit_if_finished, job

TUNED_SETTINGS = {
    "HalfCheetah-v5": {
        "batch_size": 64,
        "gamma": 0.98,
        "learning_rate": 2.0633e-05,
        "ent_coef": 0.000401762,
        "clip_range": 0.1,
        "n_epochs": 20,
        "gae_lambda": 0.92,
        "max_grad_norm": 0.8,
        "vf_coef": 0.58096,
    },
    "Hopper-v5": {
        "batch_size": 32,
        "gamma": 0.999,
        "learning_rate": 9.80828e-05,
        "ent_coef": 0.00229519,
        "clip_range": 0.2,
        "n_epochs": 5,
        "gae_lambda": 0.99,
        "max_grad_norm": 0.7,
        "vf_coef": 0.835671,
    },
}[job.env]


class StoppingCallback(BaseCallback):
    def _on_rollout_start(self, is_last=False):
        exit_if_finished(
            self.num_timesteps, [episode["r"] for episode in self.model.ep_info_buffer], is_last
        )

    def _on_training_end(self):
        self._on_rollout_start(is_last=True)

    def _on_step(self):
        return True


torch.set_num_threads(1)
relu = importlib.import_module("flax.linen").relu if job.library == "sbx" else torch.nn.ReLU
policy_kwargs = {
    "log_std_init": -2,
    "ortho_init": False,
    "activation_fn": relu,
    "net_arch": [256, 256],
}
env = VecNormalize(make_vec_env(job.env, 1, seed=job.seed), gamma=TUNED_SETTINGS["gamma"])
model = importlib.import_module(job.library).PPO(
    "MlpPolicy",
    env,
    n_steps=512,
    policy_kwargs=policy_kwargs,
    seed=job.seed,
    device="cpu",
    **TUNED_SETTINGS,
)
model.learn(1_000_000, StoppingCallback())
