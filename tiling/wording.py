"""Counts as the kit's messages spell them."""


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
