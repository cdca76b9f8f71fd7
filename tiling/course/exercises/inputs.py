"""Inputs on which no mistake is lucky."""

import numpy as np


def cells(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Random float32, none near 0, so that a term that is missed or repeated always shows."""
    return rng.uniform(1, 9, shape).astype(np.float32)


def ragged(rng: np.random.Generator, width: int, whole: int) -> int:
    """A length that holds `whole` widths and part of one more."""
    return whole * width + int(rng.integers(1, width))


def grid_for(shape: tuple[int, ...], span: tuple[int, int]) -> tuple[int, int]:
    """The (x, y) grid that covers a matrix, with blocks that each span (columns, rows)."""
    return -(-shape[1] // span[0]), -(-shape[0] // span[1])


def wide_and_tall(rng: np.random.Generator) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """A (rows, cols) shape of each kind, with an (x, y) block that divides neither side."""
    return [
        ((ragged(rng, 2, 2), ragged(rng, 4, 2)), (4, 2)),
        ((ragged(rng, 5, 2), ragged(rng, 3, 1)), (3, 5)),
    ]
