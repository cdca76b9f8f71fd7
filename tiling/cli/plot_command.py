"""tiling plot"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV from `tiling bench --csv`.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "--plot",
            "-o",
            metavar="FILE",
            help="The picture: .png, .svg or .pdf.",
            show_default="FILE, ending in .png",
        ),
    ] = None,
) -> None:
    """Show and draw saved results, from any machine."""
    from tiling.harness import read_results
    from tiling.harness.report import summary
    from tiling.pictures import plot_timings
    from tiling.pictures.saving import picture_path

    results = read_results(file)
    output = picture_path(output or file.with_suffix(".png"))
    if output.resolve() == file.expanduser().resolve():
        raise ValueError(f"The picture would replace {file}. Name another file with --output.")
    Console().print(summary(results))
    plot_timings(results).savefig(output)
    typer.echo(f"Wrote {output}")
