"""tiling sweep"""

import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from tiling.cli import options


def run(
    sizes: Annotated[
        str, typer.Option("--sizes", "--size", metavar="N,N,...", help="Matrix sizes.")
    ] = "1024",
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            "--kernel",
            "--kernels",
            metavar="NAME,...",
            help="The kit's kernels, all, or yours as file.py:kernel.",
            show_default="tile",
        ),
    ] = None,
    blocks: Annotated[
        list[str] | None,
        typer.Option(
            "--blocks",
            "--block",
            metavar="WIDTH,...",
            help="Threads per block, as in 8,16,32x8.",
            show_default="the kernel's own",
        ),
    ] = None,
    tiles: Annotated[
        list[str] | None,
        typer.Option(
            "--tiles",
            "--tile",
            metavar="WIDTH,...",
            help="Cells per thread, as in 1,2,4x1.",
            show_default="the kernel's own",
        ),
    ] = None,
    grids: Annotated[
        list[str] | None,
        typer.Option(
            "--grids",
            "--grid",
            metavar="WIDTH,...",
            help="Blocks, as in auto,8,40x1.",
            show_default="auto: just enough",
        ),
    ] = None,
    dtype: options.Dtype = "float32",
    gpu: options.Gpu = None,
    backend: options.Backend = "auto",
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the rows here, or carry on from it.")
    ] = None,
    plot: options.Plot = None,
    ragged: Annotated[
        bool, typer.Option(help="Check large sizes on a matrix that the blocks do not divide.")
    ] = True,
    time_limit: options.TimeLimit = 10.0,
    progress: options.Progress = True,
) -> None:
    """Find the fastest grid, block and tile: measured on a GPU, and predicted elsewhere."""
    from tiling.harness.benchmark import InterruptedWarning
    from tiling.harness.sweeping.report import summary
    from tiling.harness.sweeping.running import sweep
    from tiling.pictures import plot_sweep

    plot = options.plot_path(plot, csv)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InterruptedWarning)
        results = sweep(
            options.whole_numbers("--sizes", sizes, "256,1024"),
            options.listed(kernel or ["tile"]),
            blocks=options.widths("--blocks", blocks),
            tiles=options.widths("--tiles", tiles),
            grids=options.widths("--grids", grids),
            dtype=dtype,
            gpu=gpu,
            backend=backend,
            csv=csv,
            ragged=ragged,
            time_limit=time_limit,
            progress=progress,
            conclude=False,
        )
    if resumed := results.attrs["resumed"]:
        typer.echo(f"Resumed: {resumed} rows were in {csv} already.")
    if not results.empty:
        if csv is not None and len(results) > resumed:
            typer.echo(f"Wrote {csv}")
        if plot is not None:
            plot_sweep(results).savefig(plot)
            typer.echo(f"Wrote {plot}")
        Console().print(summary(results))
    if results.attrs["interrupted"]:
        again = " Run the same command to carry on." * (csv is not None)
        typer.echo(f"Interrupted: kept the {len(results)} finished rows.{again}", err=True)
        raise typer.Exit(options.INTERRUPTED)
    if (results["status"] == "failed").any() or results["time_ms"].isna().all():
        raise ValueError("Some rows have no time. Their reasons are above.")
