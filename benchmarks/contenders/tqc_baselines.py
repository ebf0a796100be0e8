"""SBX's TQC, trained and then evaluated on the same episodes as dsac."""

from sbx import TQC
from scoring import job, report_mean_return
from stable_baselines3.common.env_util import make_vec_env

model = TQC(
    "MlpPolicy",
    make_vec_env(job.env, job.envs, seed=job.seed),
    learning_rate=job.learning_rate,
    learning_starts=job.warmup,
    batch_size=job.batch,
    train_freq=4,
    gradient_steps=4 * job.envs,
    policy_kwargs={"net_arch": job.hidden, "n_quantiles": job.levels, "n_critics": 2},
    seed=job.seed,
)
model.learn(job.steps)
report_mean_return(lambda observation: model.predict(observation, deterministic=True)[0])
