"""Type names shared by every package."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
