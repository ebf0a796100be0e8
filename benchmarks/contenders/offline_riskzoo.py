"""riskzoo's offline training."""

from pathlib import Path

from timing import record_progress, report_rate, workload

from zoo.training.resolve import resolve_run
from zoo.training.train import train_run

agent_settings = {
    "hidden": workload.hidden,
    "batch_size": workload.batch,
    "levels": workload.levels,
}
if workload.method == "iqn":
    agent_settings |= {"trained_levels": workload.levels, "target_levels": workload.levels}
spec = resolve_run(
    workload.method, workload.dataset, {"steps": 4 * workload.steps, "agent": agent_settings}
)


def handle_progress(progress, curve):
    update_count = round(progress * spec.budget)
    record_progress(update_count)
    if update_count >= workload.steps:
        report_rate()


train_run(spec, Path("run"), on_progress=handle_progress)
