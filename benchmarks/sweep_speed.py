"""Time a sweep of 200 predicted configurations of `tile`, compiling and verifying included."""

import sys
import time
from itertools import product

import tiling

TARGET_S = 60
BLOCKS = [*product((8, 16, 32), (2, 4, 8, 16, 32)), (4, 4), (4, 8), (64, 2), (64, 4), (128, 2)]
TILES = [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (3, 3), (4, 4), (8, 2), (8, 8)]


def main(size: int = 1024) -> None:
    start, start_cpu = time.perf_counter(), time.process_time()
    results = tiling.sweep(size, blocks=BLOCKS, tiles=TILES, backend="emulator", progress=False)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
    predicted = int((results["status"] == "ok").sum())
    print(f"{predicted} configurations at n = {size}, verified and predicted")
    print(f"Measured: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU time) on {results['machine'][0]}")
    print(f"That is {seconds / TARGET_S:.2f} of the {TARGET_S} s target.")
    sys.exit(predicted < len(results) or seconds > TARGET_S)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
