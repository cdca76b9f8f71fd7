"""tiling bench"""

import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from tiling.cli import options


def run(
    sizes: Annotated[
        str | None,
        typer.Option(
            metavar="N,N,...",
            help="Matrix sizes.",
            show_default="16 to 512; to 2048 on a GPU",
        ),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            "--kernel",
            "--kernels",
            metavar="NAME,...",
            help="Kernels to time, such as naive,shared, or all.",
            show_default="tile",
        ),
    ] = None,
    block: options.Block = None,
    tile: options.Tile = None,
    grid: Annotated[
        str | None, typer.Option(metavar="WIDTH", help="Blocks.", show_default="just enough")
    ] = None,
    dtype: options.Dtype = "float32",
    gpu: options.Gpu = None,
    backend: options.Backend = "auto",
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows here.")] = None,
    plot: options.Plot = None,
    time_limit: options.TimeLimit = 10.0,
    progress: options.Progress = True,
) -> None:
    """Verify the kernels, time them against the CPU, and predict their time on a GPU."""
    from tiling.harness.benchmark import InterruptedWarning, bench
    from tiling.harness.report import summary
    from tiling.pictures import plot_timings

    plot = options.plot_path(plot, csv)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InterruptedWarning)
        results = bench(
            None if sizes is None else options.whole_numbers("--sizes", sizes, "64,128,512"),
            options.listed(kernel or ["tile"]),
            block=options.width("--block", block),
            tile=options.width("--tile", tile),
            grid=options.width("--grid", grid),
            dtype=dtype,
            gpu=gpu,
            backend=backend,
            csv=csv,
            time_limit=time_limit,
            progress=progress,
        )
    if not results.empty:
        Console().print(summary(results))
        if csv is not None:
            typer.echo(f"Wrote {csv}")
    if plot is not None and results["time_ms"].notna().any():
        plot_timings(results).savefig(plot)
        typer.echo(f"Wrote {plot}")
    if results.attrs["interrupted"]:
        typer.echo(f"Interrupted: kept the {len(results)} finished rows.", err=True)
        raise typer.Exit(options.INTERRUPTED)
    if results["status"].isin(["wrong", "failed"]).any() or results["time_ms"].isna().all():
        raise ValueError("Some rows have no time. Their reasons are under the table.")
