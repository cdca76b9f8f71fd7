"""Run by test_host_path.py with the stand-in driver loaded. Prints what each scenario did."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import numpy as np
from numba import cuda

import tiling
from tiling.device import backends
from tiling.device.backends import choose_backend

LOG = Path(os.environ["STAND_IN_LOG"])


@cuda.jit
def scale(cells, factor):
    cells[cuda.grid(1)] *= factor


def matmul():
    product = tiling.matmul(np.ones((5, 7), np.float32), np.ones((70, 7), np.float32).T)
    return product.shape


def matmul_with_capped_registers():
    tiling.matmul(np.ones((5, 7), np.float32), np.ones((7, 130), np.float32), kernel="tuned")


def launch_on_host_array():
    tiling.launch(scale, 2, 3, np.ones(6), 2.0, shared_bytes=64)


def launch_on_device_array():
    tiling.launch(scale, 2, 3, cuda.device_array(6), 2.0)


def bench():
    results = tiling.bench([8], progress=False)
    return json.loads(results[results.method == "tile"].iloc[0].to_json())


def bench_without_verifying():
    with mock.patch("tiling.problems.Instance.fault_in", return_value=None):
        return bench()


def sweep():
    rows = tiling.sweep(8, blocks=[4, 64], progress=False)
    return rows[["origin", "status"]].to_numpy().tolist()


def timeline():
    one, two, done = cuda.stream(), cuda.stream(), cuda.event()
    host, pageable, cells = cuda.pinned_array(6), np.ones(6), cuda.device_array(6)
    with tiling.timeline() as t:
        cells.copy_to_device(host, one)
        host[0] = 5
        done.record(one)
        done.wait(two)
        tiling.launch(scale, 2, 3, cells, 2.0, stream=two)
        cells[:3].copy_to_host(pageable[:3], one)
        cuda.synchronize()
        tiling.launch(scale, 2, 3, pageable, 2.0)
    return {
        "origin": t.origin,
        "faults": sorted(fault.kind for fault in t.faults),
        "work": [(span.lane, span.stream) for span in t.spans if span.lane != "host"],
        "obstacles": [obstacle.kind for obstacle in t.obstacles],
    }


def observe(scenario):
    LOG.write_text("")
    with cuda.defer_cleanup():  # or one scenario's memory is freed during the next
        return {"result": scenario(), "calls": LOG.read_text().splitlines()}


if __name__ == "__main__":
    found = backends.probe_gpu()
    report = {"probe": asdict(found), "backend": choose_backend().name}
    # The stand-in runs no kernel, so the probe rightly rejects it. Overrule that from here on.
    with mock.patch("tiling.device.backends.probe_gpu", return_value=replace(found, problem="")):
        for scenario in (
            matmul,
            matmul_with_capped_registers,
            launch_on_host_array,
            launch_on_device_array,
            bench,
            bench_without_verifying,
            timeline,
            sweep,
        ):
            report[scenario.__name__] = observe(scenario)
    print(json.dumps(report))
