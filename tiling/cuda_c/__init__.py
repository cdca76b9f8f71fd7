"""CUDA C text to a kernel.

In a process of its own, `parsing` has Clang read the source, and `expressions` and `statements`
turn its `nodes` into Python functions that carry the C's line numbers. `kernel` gives those to the
emulator, whose `c_primitives` they call. `gpu` gives the C itself to NVIDIA's compiler.
"""
