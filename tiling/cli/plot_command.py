"""tiling plot"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console


def run(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A CSV from `tiling bench` or `tiling sweep`.")
    ],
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
    from tiling.harness import read_results, read_sweep, report
    from tiling.harness.sweeping import report as sweep_report
    from tiling.harness.sweeping.files import is_sweep
    from tiling.pictures import plot_sweep, plot_timings
    from tiling.pictures.saving import picture_path

    of_sweep = is_sweep(file)
    results = (read_sweep if of_sweep else read_results)(file)
    output = picture_path(output or file.with_suffix(".png"))
    if output.resolve() == file.expanduser().resolve():
        raise ValueError(f"The picture would replace {file}. Name another file with --output.")
    Console().print((sweep_report if of_sweep else report).summary(results))
    (plot_sweep(results) if of_sweep else plot_timings(results)).savefig(output)
    typer.echo(f"Wrote {output}")
