"""The configurations of a sweep: each kernel at each size, with the widths that it takes."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from tiling.geometry import Pair, Plan, plan, read_widths
from tiling.harness.arguments import as_list
from tiling.harness.sweeping.recipes import Entrant


@dataclass(frozen=True)
class Configuration:
    size: int
    entrant: Entrant
    block: Pair
    tile: Pair
    grid: Pair | None  # None for the smallest that covers the matrix

    def plan(self) -> Plan:
        """Raises ValueError for a block that no GPU takes."""
        return plan((self.size, self.size), self.block, self.tile, self.grid)

    def __str__(self) -> str:
        grid = f", grid {spell(self.grid)}" if self.grid else ""
        widths = f"block {spell(self.block)}, tile {spell(self.tile)}{grid}"
        return f"{self.entrant.name}, n = {self.size}, {widths}"


def spell(widths: Any) -> str:
    return "x".join(map(str, widths)) if isinstance(widths, tuple | list) else str(widths)


def list_configurations(
    sizes: list[int], entrants: list[Entrant], blocks: Any, tiles: Any, grids: Any
) -> list[Configuration]:
    """An option that is None gives each kernel its own default."""
    given = {"block": blocks, "tile": tiles, "grid": grids}
    choices = {option: _read_choices(option, widths) for option, widths in given.items()}

    def widths_of(entrant: Entrant, option: str) -> list[Any]:
        default = getattr(entrant, option, None)
        listed = choices[option] if option in entrant.options else [None]
        return list(dict.fromkeys(widths or default for widths in listed))

    return [
        Configuration(size, entrant, *widths)
        for size, entrant in product(sizes, entrants)
        for widths in product(*(widths_of(entrant, option) for option in given))
    ]


def _read_choices(option: str, given: Any) -> list[Pair | None]:
    listed = as_list(given)
    if not listed:
        raise ValueError(f"{option}s is empty. Give some widths, as in [8, 16, (32, 8)].")
    return [None if widths is None else read_widths(option, widths) for widths in listed]
