"""`tiling.check` against Numba's simulator, and its memory at two sizes.

    python benchmarks/checker_speed.py

Exits 1 on a missed target. Memory is read in a fresh process for each size.
"""

import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import psutil
from baseline import Product, median_seconds, simulator_gflops
from rich.console import Console
from rich.table import Table

import tiling

SIZE = 250
TIMES_THE_SIMULATOR = {"tile": 300, "shared": 2_000}
MEMORY_SIZES = (100, 1000)


def check(product: Product) -> None:
    report = tiling.check(*product.launch, *product.args, out=product.c, expected=product.expected)
    report.raise_if_faulty()


def peak_bytes(n: int) -> int:
    """How far a check raises the resident memory, once everything is compiled."""
    check(Product("tile", 8))
    product, process, done = Product("tile", n), psutil.Process(), threading.Event()
    before = process.memory_info().rss
    samples = [before]

    def sample() -> None:
        while not done.wait(0.001):
            samples[0] = max(samples[0], process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    check(product)
    done.set()
    return samples[0] - before


def main() -> int:
    speeds = Table(
        "kernel", "seconds", "GFLOP/s", "x simulator", title=f"Emulated check, n = {SIZE}"
    )
    missed = []
    for name, target in TIMES_THE_SIMULATOR.items():
        product = Product(name, SIZE)
        check(product)
        (elapsed,) = median_seconds(lambda product=product: check(product), repeats=7)
        speed_up = product.gflops(elapsed) / simulator_gflops(name)
        speeds.add_row(name, f"{elapsed:.2f}", f"{product.gflops(elapsed):.2f}", f"{speed_up:,.0f}")
        missed += [name] * (speed_up < target)

    memory = Table(
        "n", "accesses", "cells", "MB", "bytes per cell", title="Memory of a check of tile"
    )
    for n in MEMORY_SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_bytes, n).result()
        cells = 3 * n * n
        memory.add_row(
            str(n),
            f"{2 * n**3 + n * n:,}",
            f"{cells:,}",
            f"{peak / 1e6:.1f}",
            f"{peak / cells:.0f}",
        )
    Console().print(speeds, memory)
    if missed:
        print(f"Below target: {', '.join(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
