"""Checks on a benchmark's arguments, all made before anything runs."""

import operator
from collections.abc import Iterable
from typing import Any

from tiling.kernels import KERNELS, find_kernel


def read_sizes(sizes: Any) -> list[int]:
    """Distinct matrix sizes, smallest first."""
    advice = "Give whole numbers of at least 1, such as [64, 128, 512]."
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    try:
        checked = sorted(set(map(operator.index, listed)))
    except TypeError:
        raise TypeError(f"sizes={sizes!r} are not all whole numbers. {advice}") from None
    if not checked or checked[0] < 1:
        raise ValueError(f"sizes={sizes!r} leave nothing to multiply. {advice}")
    return checked


def read_kernel_names(kernels: Any) -> list[str]:
    """Distinct names from KERNELS, in the order given."""
    return list(dict.fromkeys(find_kernel(name).name for name in list_kernels(kernels)))


def list_kernels(kernels: Any) -> list[Any]:
    """One kernel or several, with the whole ladder in the place of "all"."""
    return [each for one in as_list(kernels) for each in (KERNELS if one == "all" else [one])]


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def read_time_limit(seconds: float) -> float:
    if not seconds > 0:
        raise ValueError(f"time_limit={seconds!r} must be a positive number of seconds.")
    return seconds
