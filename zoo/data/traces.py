"""The backward recursion that computes returns and advantages."""

import numpy as np
from torch import Tensor

from zoo.arrays import Array


def discounted_sums[Values: (Array, Tensor)](terms: Values, discounts: Values) -> Values:
    """Solve x[t] = terms[t] + discounts[t] * x[t + 1] along the first axis, with x[T] = 0.

    Each pass doubles the stride, so it takes log T array operations instead of T.

    Args:
        terms: [T, ...], such as rewards or TD errors.
        discounts: [T, ...]. A discount of 0 ends a sum, as at the end of an episode.

    Returns:
        x, of shape [T, ...]: a float64 array for arrays, or a tensor with the dtype of `terms`.
    """
    if isinstance(terms, Tensor):
        sums = terms.clone()
        products = discounts.to(terms, copy=True)
    else:
        sums = np.array(terms, float)
        products = np.array(discounts, float)
    stride = 1
    while stride < len(sums):
        sums[:-stride] += products[:-stride] * sums[stride:]
        products[:-stride] = products[:-stride] * products[stride:]
        stride *= 2
    return sums
