"""Compare `tiling.occupancy` with a table of the answers of NVIDIA's `cuda_occupancy.h`.

    python benchmarks/published_occupancy.py occupancy.csv

The columns are cc, block_threads, regs_per_thread, static_smem, blocks_per_sm and limiter_bits.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

import pandas as pd

import tiling
from tiling.model.gpus import find_gpu

LIMITER_BITS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8}


def agrees(row):
    capability = tuple(map(int, str(row.cc).split(".")))
    gpu = dataclasses.replace(find_gpu("T4"), compute_capability=capability)
    found = tiling.occupancy(gpu, row.block_threads, row.regs_per_thread, row.static_smem)
    bits = sum(LIMITER_BITS[name] for name in found.limiters)
    return (found.blocks_per_sm, bits) == (row.blocks_per_sm, row.limiter_bits)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, help="the calculator's answers")
    path = parser.parse_args().table
    if not path.is_file():
        parser.error(f"{path} is not a file")
    table = pd.read_csv(path)
    wrong = table[[not agrees(row) for row in table.itertuples()]]
    if len(wrong):
        print(wrong.to_string())
    print(f"{len(table) - len(wrong)} of {len(table)} rows agree in blocks and limiting resources.")
    return 1 if len(wrong) else 0


if __name__ == "__main__":
    sys.exit(main())
