"""One configuration becomes one row: verified, then predicted, then on a GPU measured."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tiling.device.backends import Backend
from tiling.errors import CompileError, KernelError, LaunchError, NotModelledError
from tiling.harness.columns import Row, gflops
from tiling.harness.forecasting import memory_shortfall, time_excess
from tiling.harness.jobs import Launch, bind_launch, device_job
from tiling.harness.measuring import measure
from tiling.harness.methods import Method
from tiling.harness.predicting import predict_launch, time_columns
from tiling.harness.stopping import STOPPING_RULE
from tiling.harness.sweeping.checking import Verifier
from tiling.harness.sweeping.configurations import Configuration, spell
from tiling.harness.sweeping.recipes import RecipeError
from tiling.harness.verification import Problem
from tiling.limits import LaunchShape
from tiling.model.gpus import GPU


@dataclass
class Trials:
    backend: Backend
    gpu: GPU
    verifier: Verifier
    time_limit: float

    def __post_init__(self) -> None:
        make = partial(Problem.random, dtype=self.verifier.dtype, reference=self.verifier.reference)
        self._problem = lru_cache(maxsize=1)(make)

    @property
    def measures(self) -> bool:
        return self.backend.name == "gpu"

    @property
    def device(self) -> str:
        return self.backend.device_name if self.measures else self.gpu.name

    def run(self, setup: Configuration) -> Row:
        row: Row = {
            "size": setup.size,
            "kernel": setup.entrant.name,
            "block": spell(setup.block),
            "tile": spell(setup.tile),
            "grid": spell(setup.grid or ""),
            "origin": "measured" if self.measures else "predicted",
            "device": self.device,
            "dtype": self.verifier.dtype.name,
        }
        try:
            self._fill(row, setup)
        except RecipeError:
            raise
        except (LaunchError, CompileError) as error:
            row |= {"status": "illegal", "reason": str(error)}
        except KernelError as error:
            row |= {"status": "wrong", "reason": f"{error} Found at full size."}
        except NotModelledError as error:
            row |= {"status": "skipped", "reason": str(error)}
        except Exception as error:  # one configuration's failure must not cost the others' rows
            row |= {"status": "failed", "reason": f"{type(error).__name__}: {error}"}
        if row["status"] != "ok":
            row.pop("verified", None)
        elif self.verifier.reference is np.matmul:
            row["gflops"] = gflops(setup.size, row["time_ms"])
        return row | {"reason": " ".join(row.get("reason", "").split())}

    def _fill(self, row: Row, setup: Configuration) -> None:
        def bind(a: Any, b: Any, c: Any) -> Any:
            return bind_launch(self.backend, setup.entrant.launch(a, b, c, setup.plan()))

        method = Method(row["kernel"], partial(device_job, self.backend.cuda, bind), self.backend)
        if shortfall := memory_shortfall(method, setup.size, self.verifier.dtype):
            row |= {"status": "skipped", "reason": shortfall}
            return
        problem = self._problem(setup.size)
        try:
            parts = setup.entrant.launch(
                problem.a, problem.b, problem.poisoned_output(), setup.plan()
            )
        except ValueError as error:  # how the kit's kernels, and recipes, refuse a configuration
            raise LaunchError(str(error)) from None
        row["grid"] = spell(parts.grid)
        LaunchShape.of(parts.grid, parts.block, parts.shared_bytes)
        try:
            row |= self.verifier.verify(setup)
            if row["status"] != "ok":
                return
            row |= self._predict(parts)
        except NotModelledError as error:
            if not self.measures:
                raise
            row["advice"] = f"Not modelled: {error}"
        if self.measures:
            row |= self._measure(method, problem, row)

    def _predict(self, parts: Launch) -> Row:
        try:
            prediction = predict_launch(parts, self.gpu)
        except LaunchError as error:
            if not self.measures:
                raise
            return {"advice": str(error)}  # the model only estimates registers; the GPU knows
        counts, terms = prediction.profile, prediction.terms
        times = time_columns(prediction)
        kept = () if self.measures else ("time_ms", "low_ms", "high_ms", "total_ms")
        return {
            **{name: times[name] for name in kept},
            "predicted_ms": prediction.time_ms,
            "predicted_for": self.gpu.name,
            "bound": prediction.bound,
            "terms": " / ".join(f"{name} = {ms:.4g}" for name, ms in terms.items() if ms),
            "occupancy": prediction.occupancy.fraction,
            "sectors_per_load": counts.global_load_sectors
            / (counts.global_load_requests or np.nan),
            "advice": prediction.advice,
        }

    def _measure(self, method: Method, problem: Problem, row: Row) -> Row:
        if excess := time_excess(row.get("predicted_ms", 0) / 1e3, self.time_limit):
            return {"status": "skipped", "reason": excess}
        timed = measure(method, problem, STOPPING_RULE)
        checked = row.get("verified", "not by the checker")
        kept = ("status", "reason", "time_ms", "total_ms", "spread", "repeats")
        return {
            **{name: timed[name] for name in kept if name in timed},
            "verified": f"{checked}, and its values on the GPU",
        }
