"""Compile one `@cuda.jit` kernel for the CPU, and run one launch.

`frontend` has Numba turn the kernel into LLVM code for one thread. `codegen` makes that code
resumable at its barriers, and vectorises it across threads where it can. `scheduler` runs a block,
and `runner` spreads the blocks over the cores. docs/architecture.md tells the whole story.
"""
