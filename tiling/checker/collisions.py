"""Say why two blocks write the same cells: for want of an index, or of an atomic."""

from typing import NamedTuple

from tiling.checker import shadow_records as t
from tiling.checker.checked_run import CheckedRun
from tiling.checker.hints import Hint
from tiling.checker.ingredients import arrays_behind, ingredients, is_read, registers_in
from tiling.emulator.sites import Action
from tiling.regions import Region

_COMBINE = (
    "If each block holds a part of the result, such as its own counts or its own sum, combine the "
    "parts with an atomic: let each block add each of its values once with cuda.atomic.add, to "
    "cells that start at 0."
)


class Collision(NamedTuple):
    """Two threads write one cell on one line, and what the code says about that line."""

    axes: str  # along which their blocks differ
    index_registers: set[str]
    is_index_data: bool
    is_value_fixed: bool  # whether it is made of constants and arguments alone
    is_value_shared: bool  # whether it is read from shared memory
    values_differ: bool

    @property
    def ignored_axis(self) -> str | None:
        """An axis along which the blocks differ, if the index cannot tell them apart."""
        is_used = any(f"blockIdx.{axis}" in self.index_registers for axis in self.axes)
        return None if is_used or self.is_index_data else self.axes[:1] or None


def collision_in(record: CheckedRun, region: Region, only: t.Incident | None) -> Collision | None:
    """That of the incident `only`, or else the gravest in the array."""
    incidents = [only] if only else record.incidents(t.RACE, t.SAME_VALUE)
    for incident in sorted(incidents, key=lambda incident: incident.kind):
        site, other = record.site_of(incident.stamp), record.site_of(incident.other_stamp)
        if site.action is not Action.WRITE or site is not other or site.statement is None:
            continue
        written, later = record.access(incident.stamp, incident.address)
        if written is not region:
            continue
        earlier, layout = record.witness(incident.other_stamp, "writes"), record.layout
        blocks = zip("xyz", earlier.block or (), later.block or (), strict=True)
        index = ingredients(layout, site.statement.operands[:2])
        value = ingredients(layout, site.statement.operands[2:])
        reads = list(filter(is_read, value))
        return Collision(
            axes="".join(axis for axis, one, another in blocks if one != another),
            index_registers=registers_in(layout, index),
            is_index_data=any(map(is_read, index)),
            is_value_fixed=not reads and not registers_in(layout, value),
            is_value_shared=any(arrays_behind(layout, read, "shared") for read in reads),
            values_differ=incident.kind == t.RACE,
        )
    return None


def explain_blocks(
    record: CheckedRun, region: Region, axis: str, collision: Collision
) -> Hint | None:
    """For blocks that differ along `axis` and yet write the same cells."""
    register, has_room = f"blockIdx.{axis}", are_cells_left(record, region)
    facts = f"Blocks that differ in {register} write the same cells."
    if collision.is_value_fixed and not (has_room and collision.index_registers):
        return None  # a flag that any thread may raise, or cells that each block clears
    if register not in record.layout.registers:
        return Hint(
            "block-ignored",
            f"{facts} The kernel never reads {register}, so they all do the same work.",
            "Give each block its own part of the work. threadIdx starts again at 0 in each block, "
            f"so a thread's position in the grid is {register} * blockDim.{axis} + "
            f"threadIdx.{axis}.",
            "" if has_room else f"If one block is meant to do it all, launch one along {axis}.",
        )
    if has_room:
        separate = (
            f"If each block should write cells of its own, the index needs {register}: threadIdx "
            "starts again at 0 in each block."
        )
        if collision.is_value_shared:  # which is where a block gathers a result
            return Hint("", facts, f"{_COMBINE} {separate}")
        return Hint("block-ignored", facts, f"{separate} {_COMBINE}")

    right = record.right if region is record.out else None
    if collision.values_differ or (right is not None and not right.all()):
        return Hint(
            "partial-results",
            f"{facts} Each block overwrites what the others wrote, and `{region.name}` has no "
            "cells left for a block to have its own.",
            _COMBINE,
        )
    if right is not None:  # adding would spoil values that are right
        return None
    return Hint(
        "same-value",
        facts,
        f"{_COMBINE} If each block computes the whole result, let only one of them write it.",
    )


def are_cells_left(record: CheckedRun, region: Region) -> bool:
    """Whether some unwritten cells may be waiting for a value. An empty bin is not."""
    left = ~record.coverage[region.name].written
    if region is record.out and record.right is not None and record.expectation:
        left &= ~record.right & (record.expectation.values != 0)
    return bool(left.any())
