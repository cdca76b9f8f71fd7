"""Counts and times as the kit's messages spell them."""


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def duration(ms: float) -> str:
    """Three figures at most, in a fitting unit."""
    value, unit = (ms * 1e3, "µs") if ms < 0.9995 else (ms, "ms") if ms < 999.5 else (ms / 1e3, "s")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{round(value, 2):.3g} {unit}"
