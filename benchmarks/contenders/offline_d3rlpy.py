"""d3rlpy's offline training. Settings that are not set here keep their defaults."""

from pathlib import Path

import d3rlpy
import numpy as np
from timing import record_progress, report_rate, workload

arrays = np.load(Path(workload.dataset).with_suffix(".npz"))
terminals = np.isin(np.arange(len(arrays["rewards"])), arrays["starts"] - 1)
dataset = d3rlpy.dataset.MDPDataset(
    arrays["observations"], arrays["actions"], arrays["rewards"].astype(np.float32), terminals
)
encoder_factory = d3rlpy.models.VectorEncoderFactory(workload.hidden)
if workload.method == "DiscreteBCQ":
    config = d3rlpy.algos.DiscreteBCQConfig(
        batch_size=workload.batch,
        encoder_factory=encoder_factory,
        q_func_factory=d3rlpy.models.IQNQFunctionFactory(
            n_quantiles=workload.levels, n_greedy_quantiles=workload.levels
        ),
        share_encoder=False,  # riskzoo also clones the logging policy in a separate network
    )
else:
    config = d3rlpy.algos.TD3PlusBCConfig(
        batch_size=workload.batch,
        actor_encoder_factory=encoder_factory,
        critic_encoder_factory=encoder_factory,
        q_func_factory=d3rlpy.models.QRQFunctionFactory(n_quantiles=workload.levels),
    )
config.create().fit(
    dataset,
    n_steps=workload.steps,
    n_steps_per_epoch=workload.steps,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    callback=lambda algorithm, epoch, update_count: record_progress(update_count),
)
report_rate()
