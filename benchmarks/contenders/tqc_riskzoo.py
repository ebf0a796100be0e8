"""Risk-neutral dsac, trained and then evaluated on the same episodes as TQC."""

from scoring import job, report_mean_return

import zoo

agent = {"hidden": job.hidden, "levels": job.levels, "batch_size": job.batch}
agent |= {"learning_rate": job.learning_rate}
data = {"num_envs": job.envs, "rollout_steps": 4, "steps_per_update": 1, "warmup_steps": job.warmup}
settings = {"steps": job.steps, "seed": job.seed, "agent": agent, "data": data}
report_mean_return(zoo.train("dsac", job.env, settings, out="run").act)
