"""tiling bench"""

import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from tiling.cli import options

INTERRUPTED = 130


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
    block: Annotated[
        str | None, typer.Option(metavar="WIDTH", help="Threads per block: 16, or 32x8 for x by y.")
    ] = None,
    tile: Annotated[str | None, typer.Option(metavar="WIDTH", help="Cells per thread.")] = None,
    grid: Annotated[
        str | None, typer.Option(metavar="WIDTH", help="Blocks.", show_default="just enough")
    ] = None,
    dtype: options.Dtype = "float32",
    backend: options.Backend = "auto",
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows here.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw them here: .png, .svg or .pdf.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Skip a run that would take longer.")
    ] = 10.0,
    progress: Annotated[bool, typer.Option(help="Show progress on standard error.")] = True,
) -> None:
    """Verify the kernels, and time them against the CPU."""
    from tiling.harness.benchmark import InterruptedWarning, bench
    from tiling.harness.report import summary
    from tiling.pictures import plot_timings
    from tiling.pictures.saving import picture_path

    if plot is not None:
        plot = picture_path(plot)
        if csv is not None and csv.expanduser().resolve() == plot.resolve():
            raise ValueError(f"--csv and --plot both name {plot}. Give each a file of its own.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InterruptedWarning)
        results = bench(
            None if sizes is None else options.whole_numbers("--sizes", sizes, "64,128,512"),
            [name.strip() for names in kernel or ["tile"] for name in names.split(",")],
            block=options.width("--block", block),
            tile=options.width("--tile", tile),
            grid=options.width("--grid", grid),
            dtype=dtype,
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
        raise typer.Exit(INTERRUPTED)
    if results["status"].isin(["wrong", "failed"]).any() or results["time_ms"].isna().all():
        raise ValueError("Some rows have no time. Their reasons are under the table.")
