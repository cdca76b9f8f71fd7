"""A Numba script that calls `emulate()` late. It prints what it finds as JSON."""

import json

import numpy as np
from numba import cuda, vectorize
from numba.cuda import to_device
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

import tiling
from tiling.device.backends import choose_backend, probe_gpu


@cuda.jit(device=True)
def from_next_lane(value):
    return cuda.shfl_down_sync(0xFFFFFFFF, value, 1)


@cuda.jit
def early(a):
    a[cuda.grid(1)] = from_next_lane(a[cuda.grid(1)])


tiling.emulate()
tiling.emulate()


@cuda.jit("void(float32[:], int64)")
def declared(a, value):
    a[cuda.grid(1)] = value


@vectorize(["float64(float64, float64)"], target="cuda")
def add(x, y):
    return x + y


@cuda.jit
def draw(states, a):
    a[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))


lanes, filled, drawn = to_device(np.arange(32)), np.zeros(2, np.float32), np.zeros(3, np.float32)
early[1, 32](lanes)
early.forall(32, 32)(lanes)
declared[1, 2](filled, 7)
states = create_xoroshiro128p_states(3, seed=1)
on_host = states.copy_to_host()
draw[3, 1](states, drawn)

found = {
    "lanes": lanes.copy_to_host()[:3].tolist(),
    "filled": filled.tolist(),
    "drawn": drawn.tolist() == [xoroshiro128p_uniform_float32(on_host, i) for i in range(3)],
    "reduced": int(cuda.reduce(lambda x, y: x + y)(to_device(np.arange(303)), size=300)),
    "vectorised": add(np.arange(3.0), 0.5).tolist(),
    "is a device array": isinstance(lanes, cuda.cudadrv.devicearray.DeviceNDArray),
    "back end": choose_backend().name,
    "GPU": probe_gpu().works,
}
print(json.dumps(found))
