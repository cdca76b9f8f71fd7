"""The GPUs that the model knows, and how to describe another.

The figures come from `deviceQuery` output, specification pages, and NVIDIA's `arch_traits.h` and
`cuda_occupancy.h`. docs/model.md names the few that have no such source.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any

from tiling.launches import TURING, Multiprocessor

KIB, MIB = 2**10, 2**20


MULTIPROCESSORS: Mapping[tuple[int, int], Multiprocessor] = MappingProxyType(
    {
        (5, 2): Multiprocessor(128, 4, 32, 128, 64, 32, 96 * KIB, 48 * KIB, l1_holds_global=False),
        (6, 0): Multiprocessor(64, 32, 16, 128, 64, 32, 64 * KIB, 48 * KIB, schedulers=2),
        (6, 1): Multiprocessor(128, 4, 32, 128, 64, 32, 96 * KIB, 48 * KIB, l1_holds_global=False),
        (7, 0): Multiprocessor(64, 32, 32, 128, 64, 32, 96 * KIB, 96 * KIB),
        (7, 5): TURING,
        (8, 0): Multiprocessor(64, 32, 32, 128, 64, 32, 164 * KIB, 163 * KIB, KIB, 128),
        (8, 6): Multiprocessor(128, 2, 16, 128, 48, 16, 100 * KIB, 99 * KIB, KIB, 128),
        (8, 9): Multiprocessor(128, 2, 16, 128, 48, 24, 100 * KIB, 99 * KIB, KIB, 128),
        (9, 0): Multiprocessor(128, 64, 32, 128, 64, 32, 228 * KIB, 227 * KIB, KIB, 128),
        (10, 0): Multiprocessor(128, 64, 32, 128, 64, 32, 228 * KIB, 227 * KIB, KIB, 128),
        (12, 0): Multiprocessor(128, 2, 16, 128, 48, 24, 100 * KIB, 99 * KIB, KIB, 128),
    }
)


@dataclass(frozen=True)
class GPU:
    """One GPU. To vary a listed one, use `dataclasses.replace(find_gpu("T4"), clock_mhz=1200)`."""

    name: str
    compute_capability: tuple[int, int]
    sms: int
    clock_mhz: float  # with boost
    dram_gbs: float
    l2_bytes: int
    pcie_generation: int = 3

    def __post_init__(self) -> None:
        capability = self.compute_capability
        if not isinstance(capability, tuple) or capability not in MULTIPROCESSORS:
            raise ValueError(
                f"The model knows no compute capability {capability!r}. "
                f"Give the nearest of {', '.join(map(str, MULTIPROCESSORS))}."
            )
        for field in ("sms", "clock_mhz", "dram_gbs", "l2_bytes", "pcie_generation"):
            value, is_count = getattr(self, field), field in ("sms", "pcie_generation")
            is_number = isinstance(value, Integral if is_count else Real)
            if not is_number or not 0 < value < math.inf:
                kind = "whole number" if is_count else "number"
                raise ValueError(f"{field}={value!r} must be a positive {kind}.")

    @property
    def sm(self) -> Multiprocessor:
        return MULTIPROCESSORS[self.compute_capability]

    @property
    def float32_gflops(self) -> float:
        """The peak rate, with a multiply-add as two operations."""
        return 2 * self.sms * self.sm.float32_lanes * self.clock_mhz / 1e3

    @property
    def float64_gflops(self) -> float:
        return 2 * self.sms * self.sm.float64_lanes * self.clock_mhz / 1e3


# Where a short name fits several, it means the first.
_LISTED = (
    GPU("T4", (7, 5), 40, 1590, 320.1, 4 * MIB),
    GPU("L4", (8, 9), 58, 2040, 300.0, 48 * MIB, 4),
    GPU("A10G", (8, 6), 80, 1710, 600.0, 6 * MIB, 4),
    GPU("L40S", (8, 9), 142, 2520, 864.1, 96 * MIB, 4),
    GPU("P100 PCIe 16GB", (6, 0), 56, 1329, 732.2, 4 * MIB),
    GPU("V100 SXM2", (7, 0), 80, 1530, 898.0, 6 * MIB),
    GPU("A100 40GB", (8, 0), 108, 1410, 1555.2, 40 * MIB, 4),
    GPU("A100 SXM 80GB", (8, 0), 108, 1410, 2039.0, 40 * MIB, 4),
    GPU("H100 SXM", (9, 0), 132, 1980, 3352.3, 50 * MIB, 5),
    GPU("H200 SXM", (9, 0), 132, 1980, 4800.0, 60 * MIB, 5),
    GPU("B200", (10, 0), 148, 1965, 7672.3, 129536 * KIB, 5),
    GPU("GTX 960", (5, 2), 8, 1253, 112.2, 1 * MIB),
    GPU("GTX TITAN X (Maxwell)", (5, 2), 24, 1076, 336.5, 3 * MIB),
    GPU("GTX 1050", (6, 1), 5, 1455, 112.1, 1 * MIB),
    GPU("GTX 1650", (7, 5), 14, 1620, 192.0, 1 * MIB),
    GPU("RTX 2070 Laptop", (7, 5), 36, 1440, 448.0, 4 * MIB),
    GPU("RTX 2080 Ti", (7, 5), 68, 1545, 616.0, 5632 * KIB),
    GPU("RTX 3060", (8, 6), 28, 1777, 360.0, 2304 * KIB, 4),
    GPU("RTX 3070", (8, 6), 46, 1725, 448.1, 4 * MIB, 4),
    GPU("RTX 3080", (8, 6), 68, 1725, 760.1, 5 * MIB, 4),
    GPU("RTX 3090", (8, 6), 82, 1695, 936.1, 6 * MIB, 4),
    GPU("RTX A6000", (8, 6), 84, 1800, 768.1, 6 * MIB, 4),
    GPU("RTX 4060", (8, 9), 24, 2460, 272.0, 24 * MIB, 3),  # half the lanes of PCIe 4
    GPU("RTX 4070", (8, 9), 46, 2475, 504.2, 36 * MIB, 4),
    GPU("RTX 4090", (8, 9), 128, 2520, 1008.1, 72 * MIB, 4),
    GPU("RTX 5070", (12, 0), 48, 2512, 672.0, 48 * MIB, 5),
    GPU("RTX 5090", (12, 0), 170, 2407, 1792.1, 96 * MIB, 5),
    GPU("RTX PRO 6000 Blackwell Workstation", (12, 0), 188, 2617, 1792.0, 128 * MIB, 5),
)
GPUS: Mapping[str, GPU] = MappingProxyType({gpu.name: gpu for gpu in _LISTED})

_DRIVERS_NAMES = {
    "a100sxm40gb": "a100",
    "a100pcie40gb": "a100",
    "v100sxm216gb": "v100",
    "v100sxm232gb": "v100",
    "h10080gb": "h100",
}
# Words that a driver adds to a name, and that tell no two listed GPUs apart.
_BRANDING = re.compile(r"nvidia|tesla|geforce|edition|hbm\d\w*")


def find_gpu(gpu: str | GPU) -> GPU:
    """The GPU with this name or short name, such as "a100", "rtx3090" or "Tesla T4"."""
    if isinstance(gpu, GPU):
        return gpu
    if not isinstance(gpu, str):
        raise TypeError(f"gpu must be a name, such as 'T4', or a GPU, not {gpu!r}.")
    if listed := listed_gpu(gpu):
        return listed
    raise ValueError(
        f"There is no GPU {gpu!r} in the table. Choose from {', '.join(GPUS)}, or describe yours "
        "with tiling.model.gpus.GPU(name, compute_capability, sms, clock_mhz, dram_gbs, l2_bytes)."
    )


def gpu_of_device(name: str, device: Any) -> GPU:
    """A device of `numba.cuda`: from the table if it is there, or else as it describes itself."""
    if listed := listed_gpu(name):
        return listed
    major, minor = device.compute_capability
    nearest = min(MULTIPROCESSORS, key=lambda each: (abs(each[0] - major), abs(each[1] - minor)))
    dram_gbs = 2 * device.MEMORY_CLOCK_RATE * device.GLOBAL_MEMORY_BUS_WIDTH / 8e6  # kHz and bits
    sms, mhz = device.MULTIPROCESSOR_COUNT, device.CLOCK_RATE / 1e3
    return GPU(name, nearest, sms, mhz, dram_gbs, device.L2_CACHE_SIZE, 3 + (major >= 8))


def listed_gpu(name: str) -> GPU | None:
    wanted = "".join(_words(name))
    wanted = _DRIVERS_NAMES.get(wanted, wanted)
    return next((gpu for gpu in _LISTED if wanted in _short_names(gpu.name)), None)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", _BRANDING.sub("", name.lower()).replace("sxm4", "sxm"))


def _short_names(name: str) -> set[str]:
    """The model's own word, with any of the words before and after it."""
    words = _words(name)
    model = next(n for n, word in enumerate(words) if word not in ("rtx", "gtx", "pro"))
    names = {"".join(words[first : model + 1]) for first in range(model + 1)}
    for word in words[model + 1 :]:
        names |= {start + word for start in names}
    return names
