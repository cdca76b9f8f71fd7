"""Inputs with a known product, and a comparison that an unwritten cell cannot pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Reference = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Problem:
    """Two matrices to multiply, or to combine as another `reference` does."""

    a: np.ndarray
    b: np.ndarray
    reference: Reference = np.matmul

    @classmethod
    def random(
        cls, size: int | tuple[int, int, int], dtype: np.dtype, reference: Reference = np.matmul
    ) -> "Problem":
        """The same matrices on every call: integers in [-9, 9], or floats in [-1, 1].

        `size` is n, for square matrices, or (rows, terms, cols).
        """
        generator = np.random.default_rng(size)
        rows, terms, cols = size if isinstance(size, tuple) else (size,) * 3

        def draw(*shape: int) -> np.ndarray:
            if dtype.kind == "i":
                return generator.integers(-9, 10, shape).astype(dtype)
            return generator.uniform(-1, 1, shape).astype(dtype)

        return cls(draw(rows, terms), draw(terms, cols), reference)

    @cached_property
    def expected(self) -> np.ndarray:
        # float64 holds these integer sums exactly, and NumPy has no fast integer product.
        a, b = (matrix.astype(np.float64, copy=False) for matrix in (self.a, self.b))
        return self.reference(a, b)

    @property
    def tolerance(self) -> float:
        """Room for summing in any order, but not for a missing term or TF32's short mantissa."""
        if self.a.dtype.kind == "i":
            return 0.0
        return 4 * self.a.shape[1] * float(np.finfo(self.a.dtype).eps)

    def poisoned_output(self) -> np.ndarray:
        dtype = self.a.dtype
        poison = np.iinfo(dtype).min if dtype.kind == "i" else np.nan
        return np.full((self.a.shape[0], self.b.shape[1]), poison, dtype)

    def fault_in(self, product: np.ndarray) -> str | None:
        """What is wrong with a product, or None if it is right."""
        wrong = ~(np.abs(product - self.expected) <= self.tolerance)  # NaN is never <= anything
        if not wrong.any():
            return None
        row, col = np.unravel_index(wrong.argmax(), wrong.shape)
        return (
            f"{wrong.sum()} of {wrong.size} cells are wrong; the first, c[{row}, {col}], "
            f"is {product[row, col]:.7g} and should be {self.expected[row, col]:.7g}"
        )
