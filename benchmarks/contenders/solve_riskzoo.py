"""riskzoo's PPO with its defaults, through `zoo.train`."""

from lightning.pytorch.callbacks import LambdaCallback
from stopping import exit_if_finished, job

import zoo


def check_progress(trainer, *_):
    datamodule = trainer.datamodule
    exit_if_finished(datamodule.steps, datamodule.recent_returns, datamodule.finished)


callbacks = {"trainer.callbacks": [LambdaCallback(on_train_batch_end=check_progress)]}
zoo.train("ppo", job.env, callbacks, seed=job.seed, out="run")
