"""tiling doctor"""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def run() -> None:
    """Say which back end runs kernels on this machine, and why."""
    from tiling.device.diagnosis import diagnose

    table = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for label, value in diagnose():
        table.add_row(Text(label), Text(str(value)))
    Console().print(table)
