"""The checker's findings in C's words."""

import math
import re
from dataclasses import replace
from typing import Any

from tiling.checker.checked_run import CheckedRun
from tiling.checker.report import Finding
from tiling.io.display import subscripted
from tiling.launches import WARP_SIZE

_IN_C = {
    r"cuda\.(syncthreads|syncwarp|threadfence|\w+_sync)": r"__\1",
    r"cuda\.atomic\.add": "atomicAdd",
    r"cuda\.device_array": "cudaMalloc",
    r"send an array of zeros with cuda\.to_device": "clear it with cudaMemset",
    r"a test against \w+\.shape\[\d\]": "a test against the extent",
    r"\(\w+ \+ \d+ - 1\) //": lambda found: found[0][:-1],
    r"Numba widens float32 .* 0\.0\.": "In C, 2.0 is a double, and so is a float times it.",
    r"Write such numbers as .*": "Write such numbers as 2.0f and 0.5f.",
    r"Assign to a subscript of `(\w+)`\. .*": r"Assign to a subscript of `\1`.",
}


def reworded(kernel: Any, finding: Finding, record: CheckedRun) -> Finding:
    if finding.kind == "out-of-bounds":
        finding = _as_row_and_column(finding, record)
    if (
        finding.kind == "race"
        and _is_in_one_warp(finding, record)
        and "volatile" in kernel.request.text
    ):
        finding = replace(
            finding,
            explanation=f"{finding.explanation} `volatile` does not order threads, and since Volta "
            "the threads of a warp no longer run in step.",
            advice="Read into a variable, call __syncwarp(), write, and call __syncwarp() again. "
            "Or pass the values with __shfl_down_sync.",
            pattern="missing-barrier",
        )
    texts = {
        name: getattr(finding, name) for name in ("title", "explanation", "advice", "launch_advice")
    }
    for pattern, words in _IN_C.items():
        texts = {name: re.sub(pattern, words, text) for name, text in texts.items()}  # type: ignore[call-overload]
    return replace(finding, **texts)


def _is_in_one_warp(finding: Finding, record: CheckedRun) -> bool:
    warps = {
        (each.block, record.shape.thread_number(each.thread) // WARP_SIZE)
        for each in finding.witnesses
        if each.thread is not None
    }
    return len(warps) == 1


def _as_row_and_column(finding: Finding, record: CheckedRun) -> Finding:
    """A pointer's index is flat, though its array may have had rows on the host."""
    (witness,) = finding.witnesses
    region = next((each for each in record.observation.regions if each.name == finding.array), None)
    if region is None or witness.index is None or len(witness.index) != 1:
        return finding
    (flat,), name = witness.index, region.name
    witness = replace(witness, subject=subscripted(name, [flat]))
    facts = f"`{name}` has {math.prod(region.shape):,} cells, but the index"
    explanation = re.sub(
        r"^`.*?` has the shape \(\d+,\), but the index on axis 0", facts, finding.explanation
    )
    if len(region.shape) == 2 and region.cells.flags.c_contiguous and region.nbytes:
        row, column = divmod(flat, region.shape[1])
        witness = replace(witness, index=(row, column))
        where = "With {} rows of {}, ".format(*region.shape)
        where += f"{witness.subject} would be row {row}, column {column}."
        explanation = (
            explanation.replace("). ", f"). {where} ", 1)
            if "). " in explanation
            else f"{explanation} {where}"
        )
    if flat < 0:
        advice = "A negative index does not wrap round in C. Test that it is at least 0."
        finding = replace(finding, advice=advice, pattern=None)
    return replace(finding, witnesses=(witness,), explanation=explanation)
