"""tiling run"""

from pathlib import Path
from typing import Annotated

import typer

# Whatever follows the script's name is the script's, options included.
SETTINGS = {"allow_interspersed_args": False}


def run(
    script: Annotated[Path, typer.Argument(help="A Python file that uses numba.cuda.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
) -> None:
    """Run a Numba CUDA script on the emulator, unchanged."""
    from tiling.device.scripts import run_script

    raise typer.Exit(run_script(script, args or ()))
