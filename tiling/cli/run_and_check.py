"""tiling run, check, profile, inspect and doctor"""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tiling.cli import options

# Whatever follows the script's name is the script's, options included.
SETTINGS = {"allow_interspersed_args": False}


def run_command(
    script: options.Script,
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
) -> None:
    """Run a Numba CUDA script on the emulator, unchanged."""
    from tiling.scripts.running import run_script

    raise typer.Exit(run_script(script, args or ()))


def check_command(
    script: options.Script,
    args: options.ScriptArguments = None,
    html: Annotated[
        Path | None, typer.Option(help="Also save the explorer here, as one HTML file.")
    ] = None,
    block: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y", help="A block for the explorer to record. Can be repeated."),
    ] = None,
) -> None:
    """Check every launch that a script makes. Exits with 1 if there are faults."""
    from tiling.checker.report import styled
    from tiling.scripts.checking import check_script

    blocks: Any = [options.width("--block", text) for text in block or ()]
    if blocks and not html:
        raise ValueError("--block chooses what the explorer records. Add --html FILE.")
    if html:
        from tiling.io.files import writable_path

        html = writable_path(html).absolute()  # the script may change the working folder
        if html.resolve() == script.resolve():
            raise ValueError(f"The page would replace {script}. Name another file with --html.")
    outcome = check_script(script, args or ())
    console = Console(soft_wrap=True)
    for report in outcome.reports:
        console.print("\n", report, sep="")
    for finding in (*outcome.ordering_faults, *outcome.host_warnings):
        console.print("\n", styled(finding), sep="")
    for refusal in outcome.refusals:
        console.print(Text(f"\nNot checked. {refusal}"))
    console.print(Text(f"\n{outcome.summary}", "bold"))
    if html and outcome.reports:
        from tiling.pictures import explorer

        explorer(outcome.reports, blocks=blocks, from_command_line=True).save(html)
        console.print(Text(f"Saved {html}"))
    raise typer.Exit(outcome.status)


def profile_command(
    script: options.Script,
    args: options.ScriptArguments = None,
    gpu: options.NamedGpu = "T4",
    plot: options.Plot = None,
) -> None:
    """Predict where a script's time would go on a GPU, and name the change that would save most."""
    from tiling.scripts.costs import profile_script

    plot = options.plot_path(plot, script)
    plot = plot and plot.absolute()  # the script may change the working folder
    profile = profile_script(script, args or (), gpu)
    typer.echo(f"\n{profile}")
    if plot and profile.costs:
        from tiling.pictures.script_costs import plot_costs

        plot_costs(profile).savefig(plot)
        typer.echo(f"Wrote {plot}")
    raise typer.Exit(profile.status)


def inspect_command(
    kernel: Annotated[
        str, typer.Argument(metavar="NAME", help="One of the kit's kernels, or file.py:kernel.")
    ],
    gpu: options.NamedGpu = "T4",
    args: Annotated[
        str | None,
        typer.Option(
            "--args",
            "--signature",
            metavar="TYPES",
            help="Your kernel's argument types, as in 'float32[:, ::1], int64'.",
            show_default="arrays of --dtype where it indexes, else int64",
        ),
    ] = None,
    dtype: options.Dtype = None,
    block: options.Block = None,
    tile: options.Tile = None,
    ptx: Annotated[bool, typer.Option("--ptx", help="Print the PTX instead.")] = False,
    sass: Annotated[bool, typer.Option("--sass", help="Print the machine code instead.")] = False,
) -> None:
    """Show a kernel's registers, spills and instructions, from NVIDIA's compiler. Needs no GPU."""
    from tiling.nvidia.inspection import inspect
    from tiling.scripts.loading import resolve

    report = inspect(
        resolve(kernel),
        *([] if args is None else [args]),
        gpu=gpu,
        dtype=dtype or "float32",
        block=options.width("--block", block),
        tile=options.width("--tile", tile),
    )
    if ptx:
        typer.echo(report.ptx, nl=False)
    if sass:
        typer.echo(report.sass, nl=False)
    if not (ptx or sass):
        typer.echo(report)


def doctor_command() -> None:
    """Say which back end runs kernels on this machine, and why."""
    from tiling.device.backends import diagnose

    table = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for label, value in diagnose():
        table.add_row(Text(label), Text(str(value)))
    Console().print(table)
