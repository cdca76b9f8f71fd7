"""tiling course"""

from pathlib import Path
from typing import Annotated

import typer

_VERBS = {"written": "Wrote", "unchanged": "Already there:", "kept": "Kept, because it differs:"}


def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the notebooks go.")],
    solutions: Annotated[
        bool, typer.Option("--solutions", help="Put worked solutions in place of the stubs.")
    ] = False,
) -> None:
    """Write the lessons and their exercises as notebooks. No file is ever overwritten."""
    from tiling.course.lessons import write_lessons

    outcomes = write_lessons(folder, solved=solutions)
    for path, outcome in outcomes.items():
        typer.echo(f"{_VERBS[outcome]} {path}")
    if "kept" in outcomes.values():
        raise ValueError(
            "Some lessons were not written, because their files may hold someone's work. For "
            "fresh copies, rename those files or name another folder."
        )
    typer.echo(f"Open {next(iter(outcomes))} in JupyterLab to begin.")
