"""How often each interval over seeds covers its truth, and identical agents get a verdict.

python benchmarks/seeds.py [REPEATS]
"""

import sys

import numpy as np
from scipy import stats

from zoo.reporting import verdicts
from zoo.stats import across_seeds
from zoo.stats.across_seeds import SeedSample

SEED_COUNTS = 2, 3, 5, 10
EPISODES = 300
DISTRIBUTIONS = {
    "normal": stats.norm(10, 2),
    "lognormal 1": stats.lognorm(1),
    "lognormal 2": stats.lognorm(2),
}


def is_covered(estimate, truth):
    """Return whether the interval contains `truth`, or NaN if there is no interval."""
    return np.nan if np.isnan(estimate.low) else estimate.low <= truth <= estimate.high


def add_episode_noise(values, standard_error, rng, fixed=False):
    """Simulate estimates of `values` from episodes, each with its own interval."""
    estimates = values + standard_error * rng.standard_normal(len(values))
    return SeedSample.from_values(
        estimates, estimates - 1.96 * standard_error, estimates + 1.96 * standard_error, fixed
    )


def has_verdict(comparison):
    return comparison[0] in (verdicts.HOLDS, verdicts.OPPOSITE)


def measure_rates(distribution, seed_count, repeats, seed=0):
    """Return the fraction of repeats in which each interval covers, or a verdict is given."""
    rng = np.random.default_rng(seed)
    mean = distribution.mean()
    median = distribution.median()
    geometric_mean = np.exp(
        np.log(np.abs(distribution.ppf((np.arange(10_000) + 0.5) / 10_000))).mean()
    )
    failure_rate = 0.01 / median  # per unit of the sampled value
    failure = np.minimum(
        failure_rate * distribution.ppf((np.arange(100_000) + 0.5) / 100_000), 1
    ).mean()
    outcomes = []
    for first_values, second_values in np.abs(distribution.rvs((repeats, 2, seed_count), rng)):
        first = SeedSample.from_values(first_values)
        second = SeedSample.from_values(second_values)
        failed = SeedSample.from_values(
            rng.binomial(EPISODES, np.minimum(failure_rate * first_values, 1)) / EPISODES
        )
        fixed_at_mean = add_episode_noise(np.full(seed_count, mean), 0.05 * median, rng, fixed=True)
        fixed_at_geometric_mean = add_episode_noise(
            np.full(seed_count, geometric_mean), 0.05 * median, rng, fixed=True
        )
        shifted = across_seeds.estimate_mean(SeedSample.from_values(1000 - first_values))
        outcomes.append(
            {
                "average": is_covered(across_seeds.estimate_mean(first), mean),
                "average of losses": is_covered(
                    across_seeds.estimate_mean(SeedSample.from_values(-first_values)), -mean
                ),
                "average, noisy": is_covered(
                    across_seeds.estimate_mean(
                        add_episode_noise(first_values, first_values / 10, rng)
                    ),
                    mean,
                ),
                "failure": is_covered(across_seeds.estimate_proportion(failed, EPISODES), failure),
                "geometric mean": is_covered(across_seeds.geometric_mean(first), geometric_mean),
                "ratio": is_covered(across_seeds.geometric_ratio(first.scale_by(0.5), second), 0.5),
                "ratio to a fixed row": is_covered(
                    across_seeds.geometric_ratio(first, fixed_at_geometric_mean), 1
                ),
                "fixed row": is_covered(across_seeds.estimate_mean(fixed_at_mean), mean),
                "shifted: median": is_covered(shifted, 1000 - median),
                "shifted: average": is_covered(shifted, 1000 - mean),
                "verdict": has_verdict(verdicts.compare_means(first, second)),
                "verdict on variances": has_verdict(verdicts.compare_variances(first, second)),
                "verdict against a fixed row": has_verdict(
                    verdicts.compare_means(first, fixed_at_mean)
                ),
            }
        )
    return {name: np.mean([outcome[name] for outcome in outcomes]) for name in outcomes[0]}


def format_percent(fraction):
    return "none" if np.isnan(fraction) else f"{100 * fraction:.1f}"


def main(repeats=4000):
    results = {
        name: [measure_rates(distribution, seed_count, int(repeats)) for seed_count in SEED_COUNTS]
        for name, distribution in DISTRIBUTIONS.items()
    }
    print(f"Percent of {repeats} repeats, with {', '.join(map(str, SEED_COUNTS))} seeds")
    print("|", " | ".join(["", *DISTRIBUTIONS]), "|")
    for event in results["normal"][0]:
        cells = (
            ", ".join(format_percent(rates[event]) for rates in rates_by_seed_count)
            for rates_by_seed_count in results.values()
        )
        print("|", " | ".join([event, *cells]), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
