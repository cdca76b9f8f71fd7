"""The size from which a GPU stays ahead of the CPU."""

from dataclasses import dataclass
from itertools import product

import pandas as pd

from tiling.harness.columns import completed, timed_series


@dataclass(frozen=True)
class Crossover:
    """One GPU method against one CPU method, over the sizes that both have times for."""

    gpu_method: str
    cpu_method: str
    origin: str  # of the GPU's times
    device: str
    transfers: bool  # whether the GPU's times include the copies
    ahead_from: int | None  # the GPU is faster at this size and at every larger one
    behind_at: int | None  # the largest size at which it is not

    @property
    def verdict(self) -> str:
        if self.ahead_from is None:
            return f"has not overtaken {self.cpu_method} at n = {self.behind_at}"
        if self.behind_at is None:
            return f"is ahead of {self.cpu_method} already at n = {self.ahead_from}"
        return f"overtakes {self.cpu_method} between n = {self.behind_at} and {self.ahead_from}"

    def __str__(self) -> str:
        copies = "with" if self.transfers else "without"
        return f"{self.gpu_method} {self.verdict}, {copies} copies ({self.origin}, {self.device})"


def crossovers(results: pd.DataFrame) -> list[Crossover]:
    """Every GPU method against every CPU method. Emulated times say nothing of a GPU: none."""
    series = timed_series(completed(results))
    on_gpu = [
        (k, times) for k, times in series if k["runs_on"] == "gpu" and k["origin"] != "emulated"
    ]
    on_cpu = [(k, times) for k, times in series if k["runs_on"] == "cpu"]
    found = []
    for (gpu, gpu_times), (cpu, cpu_times), transfers in product(on_gpu, on_cpu, (False, True)):
        lead = (cpu_times["time_ms"] - gpu_times["total_ms" if transfers else "time_ms"]).dropna()
        if lead.empty or gpu["dtype"] != cpu["dtype"]:
            continue
        behind_at = max(map(int, lead.index[lead <= 0]), default=None)
        ahead_from = min(map(int, lead.index[lead.index > (behind_at or 0)]), default=None)
        names = gpu["method"], cpu["method"], gpu["origin"], gpu["device"]
        found.append(Crossover(*names, transfers, ahead_from, behind_at))
    return found
