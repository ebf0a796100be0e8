"""The coverage of the 95% intervals over episodes, and how often a false requirement passes.

Both use the default number of episodes.

python benchmarks/interval_coverage.py [REPEATS]
"""

import sys

import numpy as np
from scipy import stats

import zoo
from zoo import risk
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.differences import difference_interval
from zoo.evaluation.episodes import EpisodeResults, sample_episodes
from zoo.evaluation.requirements import Requirement
from zoo.evaluation.sampled import build_evaluation
from zoo.exact.distribution import return_distribution
from zoo.exact.events import event_probability
from zoo.seeding import Purpose
from zoo.stats import intervals

ALPHA = EvaluationConfig().alpha
EPISODES = EvaluationConfig().resolve_defaults(zoo.Task("CartPole-v1")).episodes
METRIC_LABELS = "mean", "variance", "VaR", "CVaR", "failure"
METRICS = "mean", "variance", "value_at_risk", "cvar", "failure"
# The correlation between two policies' episodes, in the comparisons.
CORRELATIONS = 0, 0.9


def build_fall_quantile(fall_probability):
    """Model a return of about 3000 that falls to U(200, 2000) with `fall_probability`."""

    def compute_quantile(u):
        upright = stats.norm.ppf(
            np.clip((u - fall_probability) / (1 - fall_probability), 1e-12, 1), 3000, 50
        )
        return np.where(u < fall_probability, 200 + 1800 * u / fall_probability, upright)

    return compute_quantile


# The quantile functions of two policies, and the return below which an episode fails.
DISTRIBUTIONS = {
    "normal": (stats.norm.ppf, stats.norm(0.2, 1.2).ppf, -1.5),
    "lognormal losses": (
        lambda u: -stats.lognorm.isf(u, 1),
        lambda u: -stats.lognorm.isf(u, 0.8),
        -8,
    ),
    "2% of falls": (build_fall_quantile(0.02), build_fall_quantile(0.04), 2000),
}


def compute_true_metrics(values, masses, failure):
    var, cvar = (measure(ALPHA)(values, masses) for measure in (risk.VaR, risk.CVaR))
    return np.array([risk.mean(values, masses), risk.variance(values, masses), var, cvar, failure])


def sample_synthetic(name, repeats, correlation=0):
    """Yield for two policies the returns and failures [repeat, episode], and the true metrics."""
    *quantile_functions, failure_threshold = DISTRIBUTIONS[name]
    first_normals, second_normals = np.random.default_rng(0).standard_normal((2, repeats, EPISODES))
    normals = (
        first_normals,
        correlation * first_normals + (1 - correlation**2) ** 0.5 * second_normals,
    )
    edges = stats.norm.cdf(np.linspace(-7, 7, 200_001))
    for compute_quantile, normal in zip(quantile_functions, normals, strict=True):
        values = compute_quantile((edges[1:] + edges[:-1]) / 2)
        masses = np.diff(edges)
        returns = compute_quantile(stats.norm.cdf(normal))
        yield (
            returns,
            returns < failure_threshold,
            compute_true_metrics(values, masses, masses[values < failure_threshold].sum()),
        )


def sample_maintenance(repeats):
    """Yield the same as `sample_synthetic`, for servicing the machine at a wear of 3 and of 4."""
    task = zoo.Task("zoo/Maintenance-v0")
    table = task.table
    episodes = EvaluationConfig().resolve_defaults(task).episodes
    for wear in 3, 4:

        def service_when_worn(observation, wear=wear):
            return 1 * (observation[..., 1] >= wear)

        service_when_worn.batched = True
        results = sample_episodes(service_when_worn, task, repeats * episodes, Purpose.EVALUATION)
        policy = np.eye(2)[service_when_worn(table.observations)]
        true_metrics = compute_true_metrics(
            *return_distribution(table, policy),
            event_probability(table, policy, table.cost > 0, 20),
        )
        yield (
            results.returns.reshape(repeats, -1),
            results.failed.reshape(repeats, -1),
            true_metrics,
        )


def evaluate_sample(returns, failed=None, costs=None):
    """Build the `Evaluation` that riskzoo reports for these episodes."""
    terminated = np.ones(len(returns), bool)
    results = EpisodeResults(returns, terminated, ~terminated, costs, failed, False)
    return build_evaluation(results, ALPHA, env="", gamma=1.0, failure_rule=None, max_steps=None)


def list_intervals(result):
    return [result.get_interval(name) for name in METRICS]


def list_difference_intervals(first, second):
    """List the interval of each paired difference. VaR is not compared, and gives NaN."""
    return [
        (np.nan, np.nan) if name == "value_at_risk" else difference_interval(name, first, second)
        for name in METRICS
    ]


def compute_coverage(bounds, true_metrics):
    """Compute the fraction of intervals `bounds` [repeat, metric, 2] that contain the truth."""
    low, high = np.moveaxis(np.array(list(bounds)), -1, 0)
    is_covered = (low - 1e-9 <= true_metrics) & (true_metrics <= high + 1e-9)
    return np.where(np.isnan(low[0]), np.nan, is_covered.mean(0))


def measure_coverage(samples):
    """Measure the coverage of the first policy's metrics, and of the paired differences."""
    (*first_sample, first_truth), (*second_sample, second_truth) = samples
    first, second = (
        [evaluate_sample(returns, failed) for returns, failed in zip(*sample, strict=True)]
        for sample in (first_sample, second_sample)
    )
    difference_coverage = compute_coverage(
        [list_difference_intervals(*pair) for pair in zip(first, second, strict=True)],
        first_truth - second_truth,
    )
    return compute_coverage(map(list_intervals, first), first_truth), difference_coverage


def measure_relative_widths(repeats, sampling_only=False):
    """Divide the widths for the mean, variance and CVaR of normal returns by the theoretical."""
    returns, failed, _ = next(sample_synthetic("normal", repeats))
    results = [evaluate_sample(*sample) for sample in zip(returns, failed, strict=True)]
    all_intervals = [
        [result.sampling_estimates[name][1:] for name in METRICS]
        if sampling_only
        else list_intervals(result)
        for result in results
    ]
    widths = np.diff(all_intervals)[..., 0].mean(0)[[0, 1, 3]]
    chi = stats.chi2.ppf([0.975, 0.025], EPISODES - 1)
    stds = (
        1,
        np.mean(
            [intervals.cvar_terms(sample_returns, ALPHA).std(ddof=1) for sample_returns in returns]
        ),
    )
    mean, cvar = (2 * stats.norm.ppf(0.975) * std / EPISODES**0.5 for std in stds)
    return widths / [mean, np.diff((EPISODES - 1) / chi)[0], cvar]


def draw_rare_loss(rng, count):
    costs = 1000.0 * (rng.random(count) < 0.002)
    return rng.normal(1, 1, count) - costs, costs


def build_pareto_sampler(tail_index):
    return lambda rng, count: (2 - rng.pareto(tail_index, count), None)


def draw_rare_fall(rng, count):
    return build_fall_quantile(0.001)(rng.random(count)), None


# How returns and costs are drawn, and requirements that the true metrics violate.
FALSE_REQUIREMENTS = {
    # The mean is -1, the cost 2, the variance 1997, CVaR -20.7 and VaR -0.292.
    "N(1, 1), less a cost of 1,000 in 0.2% of episodes": (
        draw_rare_loss,
        [
            *("mean>=0.5", "mean>=-0.99", "cost<=0.001", "cost<=1.99", "cvar>=-2", "cvar>=-20.6"),
            *("variance<=1990", "value_at_risk>=-0.29"),
        ],
    ),
    # The mean is 0, CVaR -10.92, and the variance infinite.
    "3 less a Pareto loss of index 1.5": (
        build_pareto_sampler(1.5),
        ["mean>=0.01", "cvar>=-10.9", "variance<=1000"],
    ),
    # The mean is 1.3333 and the variance 2.2222.
    "3 less a Pareto loss of index 2.5": (
        build_pareto_sampler(2.5),
        ["mean>=1.334", "variance<=2.22"],
    ),
    # The mean is 2998.1 and CVaR 2893.9.
    "0.1% of falls": (draw_rare_fall, ["mean>=2998.2", "cvar>=2894"]),
}


def count_passes(draw, requirements, seed_count):
    """Count the seeds on which each requirement passes with its default number of episodes."""
    counts = dict.fromkeys(requirements, 0)
    for seed in range(seed_count):
        results = {}
        for requirement in requirements:
            episode_count = max(Requirement.parse(requirement).episode_count, EPISODES)
            if episode_count not in results:
                returns, costs = draw(np.random.default_rng(seed), episode_count)
                results[episode_count] = evaluate_sample(returns, costs=costs)
            counts[requirement] += results[episode_count].meets(requirement)
    return counts


def main(repeats="4000"):
    def print_row(title, fractions):
        cells = ("" if np.isnan(fraction) else f"{100 * fraction:.1f}" for fraction in fractions)
        print("|", " | ".join([title, *cells]), "|", flush=True)

    print("|", " | ".join(["Returns", *METRIC_LABELS]), "|")
    for name in DISTRIBUTIONS:
        for correlation in CORRELATIONS:
            coverage, difference_coverage = measure_coverage(
                sample_synthetic(name, int(repeats), correlation)
            )
            if not correlation:
                print_row(name, coverage)
            print_row(f"{name}: difference, correlation {correlation}", difference_coverage)
    coverage, difference_coverage = measure_coverage(sample_maintenance(int(repeats)))
    print_row("Maintenance", coverage)
    print_row("Maintenance: difference", difference_coverage)
    for title, sampling_only in ("widths", False), ("sampling widths", True):
        widths = measure_relative_widths(min(int(repeats), 1000), sampling_only)
        print(f"{title} over normal theory:", widths.round(2))
    for name, (draw, requirements) in FALSE_REQUIREMENTS.items():
        print(f"passes in 200 seeds, {name}:", count_passes(draw, requirements, 200))


if __name__ == "__main__":
    main(*sys.argv[1:])
