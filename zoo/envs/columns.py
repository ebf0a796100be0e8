"""The operations that differ between NumPy and torch, for dynamics that are written for both."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import scipy.special

type Column = Any  # [N], an array or a tensor with one value for each episode
type Columns = Sequence[Column] | Column  # K columns, or an array [K, N]


def get_library(column: Column) -> ModuleType:
    """Return `numpy` or `torch`, whichever `column` belongs to."""
    return np if isinstance(column, np.ndarray | np.generic) else sys.modules["torch"]


def normal_cdf(column: Column) -> Column:
    library = get_library(column)
    return (scipy if library is np else library).special.ndtr(column)
