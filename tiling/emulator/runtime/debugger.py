"""`breakpoint()` in a kernel: pdb, on a frame that holds the thread's variables."""

import ast
import pdb
import sys
from types import SimpleNamespace
from typing import Any

from tiling.emulator.runtime.failures import Halt
from tiling.launches import WARP_SIZE


def converse(halt: Halt, kernel: Any) -> bool:
    """Gives whether the launch should go on."""
    place, variables = halt.site.place, halt.site.read_variables(iter(halt.payload))
    # A generator that waits at that line has a real frame, with no callers.
    tree = ast.parse(f"def {place.function}({', '.join(variables)}): yield")
    ast.increment_lineno(tree, place.line - 1)
    known = kernel.function.__globals__ | kernel.outer_values() | {"cuda": _registers(halt)}
    exec(compile(tree, place.file, "exec"), known, made := dict[str, Any]())
    next(waiting := made[place.function](**variables))

    print(f"Stopped in {halt.who}. `c` goes on to the next stop, and `q` ends the launch.")
    debugger: Any = pdb.Pdb(nosigint=True)  # Jupyter has put its own in this place
    debugger.reset()
    debugger.botframe = waiting.gi_frame
    debugger.set_continue = lambda: None  # it would undo the tracing of a real debugger
    debugger.interaction(waiting.gi_frame, None)
    if debugger.quitting:
        print("The launch has been ended, so its results are incomplete.", file=sys.stderr)
    return not debugger.quitting


def _registers(halt: Halt) -> SimpleNamespace:
    shape = halt.shape
    triples = shape.registers(halt.block, halt.thread)
    named = {name: SimpleNamespace(x=x, y=y, z=z) for name, (x, y, z) in triples.items()}
    position = [b * n + t for b, n, t in zip(halt.block, shape.block, halt.thread, strict=True)]
    return SimpleNamespace(
        **named, warpsize=WARP_SIZE, grid=lambda n: tuple(position[:n]) if n > 1 else position[0]
    )
