"""The best configuration at each size, those tied with it, and why it wins."""

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from tiling.harness.columns import completed
from tiling.harness.sweeping.files import SWEEP
from tiling.wording import counted, duration

PREDICTED_TIE = 0.05  # the model cannot tell closer times apart
MEASURED_TIE = 0.02  # or two standard errors of the difference, if that is more
MOST_TIES_NAMED = 6
FEW_BLOCKS = 128  # Numba warns of a smaller grid too


@dataclass(frozen=True, repr=False, eq=False)
class Winner:
    """`best` is a row of the sweep's table, and `tied` has the others that are as good."""

    size: int
    best: pd.Series
    tied: pd.DataFrame
    why: str

    def __repr__(self) -> str:
        best = self.best
        doubt = f"spread {best['spread']:.0%}" if pd.notna(best["spread"]) else "one run"
        if pd.notna(best["low_ms"]):
            doubt = f"probably {duration(best['low_ms'])} to {duration(best['high_ms'])}"
        ties = [describe(row) for _, row in self.tied.head(MOST_TIES_NAMED).iterrows()]
        if more := len(self.tied) - len(ties):
            ties.append(f"and {more} more")
        within = f"{PREDICTED_TIE:.0%}" if best["origin"] == "predicted" else "the noise"
        paragraphs = [
            f"Best at n = {self.size}: {describe(best)}. {duration(best['time_ms'])} "
            f"{best['origin']} on the {best['device']} ({doubt}).",
            f"Tied, within {within}: {'; '.join(ties) or 'none'}.",
            f"Why: {self.why}",
            f"Verified {best['verified']}." if best["verified"] else "",
        ]
        return "\n".join(
            textwrap.fill(text, 100, subsequent_indent="  ") for text in paragraphs if text
        )


def winners(results: pd.DataFrame) -> list[Winner]:
    """One for each size at which a verified configuration has a time, smallest first."""
    timed = completed(results, SWEEP).query("status == 'ok'").dropna(subset="time_ms")
    found = []
    # Times of different origins or devices are never ranked against each other.
    for _, rows in timed.groupby(["size", "origin", "device", "dtype"]):
        ranked = rows.sort_values("time_ms", kind="stable")
        best, rest = ranked.iloc[0], ranked.iloc[1:]
        is_tied = rest["time_ms"] <= best["time_ms"] * (1 + _margin(best, rest))
        why = " ".join(_reasons(best, rest[~is_tied]))
        found.append(Winner(int(best["size"]), best, rest[is_tied], why))
    return found


def describe(row: pd.Series) -> str:
    return f"{row['kernel']}, block {row['block']}, tile {row['tile']}, grid {row['grid']}"


def _margin(best: pd.Series, rest: pd.DataFrame) -> "float | pd.Series":
    if best["origin"] == "predicted":
        return PREDICTED_TIE
    own = 0 if math.isnan(best["spread"]) else best["spread"] ** 2 / max(1, best["repeats"])
    variance = own + (rest["spread"] ** 2 / rest["repeats"].clip(lower=1)).fillna(0)
    return (2 * variance**0.5).clip(lower=MEASURED_TIE)


def _reasons(best: pd.Series, beaten: pd.DataFrame) -> Iterator[str]:
    if not best["terms"]:
        yield "It had the shortest time. The model has no prediction for it, so cannot say why."
        return
    yield (
        f"By the model of the {best['predicted_for']}, it is bound by {best['bound']}, at "
        f"{best['occupancy']:.0%} occupancy."
    )
    if beaten.empty:
        yield f"No other configuration is clearly slower. {best['advice']}"
        return
    yield _against(best, beaten.iloc[0], "The next best")
    if len(beaten) > 1:
        yield _against(best, beaten.iloc[-1], "The slowest")


def _against(best: pd.Series, other: pd.Series, role: str) -> str:
    start = (
        f"{role} ({describe(other)}) takes {other['time_ms'] / best['time_ms']:.2f} times as long"
    )
    ours, theirs = _terms(best), _terms(other)
    if not other["predicted_ms"] > best["predicted_ms"] or not theirs:
        return f"{start}, which the model does not explain."
    # Weighted by size, because a small term hides behind a large one however much it grows.
    term = max(theirs, key=lambda name: theirs[name] * (theirs[name] ** 2 - ours.get(name, 0) ** 2))
    evidence = "; ".join(_differences(best, other))
    return (
        f"{start}: its predicted {term} term is {duration(theirs[term])} against "
        f"{duration(ours.get(term, 0))}{f' ({evidence})' if evidence else ''}."
    )


def _differences(best: pd.Series, other: pd.Series) -> Iterator[str]:
    if other["sectors_per_load"] > 1.1 * best["sectors_per_load"]:
        sectors = other["sectors_per_load"], best["sectors_per_load"]
        yield "{:.3g} sectors per global load against {:.3g}".format(*sectors)
    if other["occupancy"] < best["occupancy"]:
        yield f"{other['occupancy']:.0%} occupancy"
    blocks, our_blocks = (
        math.prod(map(int, re.findall(r"\d+", row["grid"]))) for row in (other, best)
    )
    if blocks < min(our_blocks, FEW_BLOCKS):
        yield f"only {counted(blocks, 'block')}"


def _terms(row: pd.Series) -> dict[str, float]:
    pairs = re.findall(r"(\w[\w ]*) = (\d+\.?\d*(?:e[+-]\d+)?)", row["terms"])
    return {name: float(ms) for name, ms in pairs}
