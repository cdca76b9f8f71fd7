"""The emulator against Numba's simulator and against PoCL, on the same cores in one run.

    python benchmarks/emulator_speed.py

The PoCL column needs `pip install pyopencl` and PoCL itself (Debian's pocl-opencl-icd, or
conda-forge's pocl with OCL_ICD_VENDORS set to its etc/OpenCL/vendors). Exits 1 on a missed target.
"""

import sys
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from baseline import Product, median_seconds, seconds, simulator_gflops
from numba import config
from rich.console import Console
from rich.table import Table

import tiling

SIZE = 500
TIMES_THE_SIMULATOR = {"naive": 0, "tile": 4_000, "shared": 50_000}
TIMES_POCL = 1


def emulate(product: Product) -> Callable[[], None]:
    return lambda: tiling.launch(*product.launch, *product.args, backend="emulator")


def pocl_device() -> Any:
    try:
        import pyopencl as cl

        return next(p for p in cl.get_platforms() if "Portable" in p.name).get_devices()[0]
    except Exception:  # no pyopencl, no platform, or none that is PoCL
        return None


def on_pocl(device: Any, product: Product) -> Callable[[], None]:
    import pyopencl as cl

    context, setup = cl.Context([device]), product.setup
    queue = cl.CommandQueue(context)
    source = Path(__file__).with_name("matmul.cl").read_text()
    kernel = cl.Kernel(cl.Program(context, source).build(f"-DWIDTH={setup.block[0]}"), product.name)
    matrices = (product.a, product.b, product.c)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in matrices]
    numbers = [np.int32(number) for number in (product.n, *product.args[3:])]
    threads = tuple(np.multiply(setup.grid, setup.block).tolist())

    def run() -> None:
        kernel(queue, threads, setup.block, *buffers, *numbers).wait()

    run()
    cl.enqueue_copy(queue, product.c, buffers[2])
    product.verify()
    return run


def extra_kilobytes(product: Product) -> float:
    tracemalloc.start()
    emulate(product)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


def main() -> int:
    device = pocl_device()
    table = Table(
        *("kernel", "first launch", "new size", "GFLOP/s", "x simulator", "x PoCL"),
        title=f"Emulated, float32, n = {SIZE}, {config.NUMBA_NUM_THREADS} cores, indices checked",
        caption=f"PoCL: {device.platform.version.split('  ')[0]} {device.driver_version}"
        if device
        else "PoCL was not found",
    )
    missed = []
    for name, target in TIMES_THE_SIMULATOR.items():
        first, other = seconds(emulate(Product(name, 20))), seconds(emulate(Product(name, 50)))
        product = Product(name, SIZE)
        emulate(product)()
        product.verify()
        rivals = [on_pocl(device, product)] if device else []
        ours, *theirs = median_seconds(emulate(product), *rivals)
        speed_up = product.gflops(ours) / simulator_gflops(name)
        if speed_up < target or any(time / ours < TIMES_POCL for time in theirs):
            missed.append(name)
        table.add_row(
            *(name, f"{first:.2f} s", f"{other:.4f} s", f"{product.gflops(ours):.1f}"),
            *(f"{speed_up:,.0f}", f"{theirs[0] / ours:.1f}" if theirs else "not run"),
        )
    Console().print(table)
    for n in (100, 2000):
        print(f"Extra memory, shared, n = {n}: {extra_kilobytes(Product('shared', n)):.0f} kB")
    if missed:
        print(f"Below target: {', '.join(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
