"""Risk measures as torchmetrics, which pool returns over batches and ranks."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torchmetrics import Metric

from zoo import risk
from zoo.errors import InputError
from zoo.risk.distribution import is_table


class RiskMetric(Metric):
    """A risk measure of all returns since the last reset, pooled over batches and ranks.

    Args:
        measure: A spelling such as `cvar:0.1`, a `RiskMeasure`, or a function that maps a tensor of
            shape [N] to a scalar tensor.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    full_state_update = False
    higher_is_better: bool | None = True
    min_return_count = 1
    returns: list[Tensor]

    def __init__(self, measure: str | Callable[[Tensor], Tensor], **options: object) -> None:
        super().__init__(**options)
        self.measure = risk.parse(measure) if isinstance(measure, str) else measure
        self.add_state("returns", default=[], dist_reduce_fx="cat")

    def update(self, returns: Tensor) -> None:
        """Add a batch of returns.

        Args:
            returns: Returns of any shape, which are flattened. A DataFrame must have one column.
        """
        if is_table(returns) and returns.shape[1] > 1:
            raise InputError(
                f"a metric pools all returns, but this table has {returns.shape[1]} columns; pass "
                "one column, or call a function of zoo.risk to get a value for each column"
            )
        if is_table(returns) or hasattr(returns, "to_numpy"):
            returns = torch.tensor(np.array(returns, float))
        self.returns.append(torch.as_tensor(returns).flatten().to(self.device))

    def _sync_dist(
        self, dist_sync_fn: object = None, process_group: ProcessGroup | None = None
    ) -> None:
        """Gather the returns as objects, since ranks may differ in dtype or have no returns."""
        local_batches = [batch.detach().cpu() for batch in self.returns]
        world_size = torch.distributed.get_world_size(process_group)
        batches_by_rank: list[list[Tensor]] = [[] for _ in range(world_size)]
        torch.distributed.all_gather_object(batches_by_rank, local_batches, process_group)
        self.returns = [batch.to(self.device) for batches in batches_by_rank for batch in batches]

    def compute(self) -> Tensor:
        """Compute the measure of the pooled returns.

        Returns:
            A scalar tensor, which is NaN with fewer than `min_return_count` returns.
        """
        if sum(map(len, self.returns)) < self.min_return_count:
            return torch.tensor(torch.nan, device=self.device)
        value: Tensor = self.measure(torch.cat(self.returns))
        return value


class Variance(RiskMetric):
    """The unbiased variance of the pooled returns. It is NaN with fewer than two returns.

    Args:
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    higher_is_better = False
    min_return_count = 2

    def __init__(self, **options: object) -> None:
        super().__init__(risk.variance, **options)


class _BuiltInMetric(RiskMetric):
    """A metric that takes its measure's parameter by position or keyword, then Metric's options."""

    measure_class: Callable[..., risk.RiskMeasure]

    def __init__(self, *args: object, **options: object) -> None:
        measure_kwargs = {
            key: options.pop(key) for key in ("alpha", "beta", "eta", "utility") & options.keys()
        }
        super().__init__(self.measure_class(*args, **measure_kwargs), **options)


class Mean(_BuiltInMetric):
    """The mean of the pooled returns.

    Args:
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.Mean


class VaR(_BuiltInMetric):
    """The lower alpha-quantile of the pooled returns. See `zoo.risk.VaR`.

    Args:
        alpha: The probability mass of the lower tail, in (0, 1].
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.VaR


class CVaR(_BuiltInMetric):
    """The mean of the worst `alpha` of the pooled returns. See `zoo.risk.CVaR`.

    Args:
        alpha: The probability mass of the lower tail, in (0, 1].
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.CVaR


class EVaR(_BuiltInMetric):
    """The entropic value at risk of the pooled returns. See `zoo.risk.EVaR`.

    Args:
        alpha: The probability mass of the lower tail, in (0, 1].
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.EVaR


class Entropic(_BuiltInMetric):
    """-log E exp(-beta Z) / beta of the pooled returns Z. See `zoo.risk.Entropic`.

    Args:
        beta: The risk aversion, per unit of return.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.Entropic


class MeanVariance(_BuiltInMetric):
    """E Z - beta Var Z of the pooled returns Z. See `zoo.risk.MeanVariance`.

    Args:
        beta: The weight of the variance, per unit of return.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.MeanVariance


class ExpectedUtility(_BuiltInMetric):
    """The mean utility of the pooled returns. See `zoo.risk.ExpectedUtility`.

    Args:
        utility: An elementwise function of a tensor of returns.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.ExpectedUtility


class Wang(_BuiltInMetric):
    """Wang's transform of the pooled returns. See `zoo.risk.Wang`.

    Args:
        eta: The shift of the levels in standard deviations. A negative value is risk-averse.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.Wang


class Pow(_BuiltInMetric):
    """The power distortion of the pooled returns. See `zoo.risk.Pow`.

    Args:
        eta: The strength of the distortion. A negative value is risk-averse.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.Pow


class CPW(_BuiltInMetric):
    """The cumulative probability weighting of the pooled returns. See `zoo.risk.CPW`.

    Args:
        eta: The exponent, from 0.28 to 100. The default is 0.71.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.CPW


class Norm(_BuiltInMetric):
    """A mean of the pooled returns that downweights both tails. See `zoo.risk.Norm`.

    Args:
        eta: The number of averaged uniform draws, from 1 to 100. The default is 3.
        **options: Keyword arguments of `torchmetrics.Metric`.
    """

    measure_class = risk.Norm
