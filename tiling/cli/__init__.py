"""The `tiling` command. Each command imports the library when it runs, to keep --help quick."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import tiling
from tiling.cli import bench_and_sweep, course_and_grade, progress, run_and_check
from tiling.errors import TilingError

app = typer.Typer(
    help=tiling.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("verify")(bench_and_sweep.verify_command)
app.command("bench")(bench_and_sweep.bench_command)
app.command("sweep")(bench_and_sweep.sweep_command)
app.command("inspect")(run_and_check.inspect_command)
app.command("plot")(bench_and_sweep.plot_command)
app.command("run", context_settings=run_and_check.SETTINGS)(run_and_check.run_command)
app.command("check")(run_and_check.check_command)
app.command("profile")(run_and_check.profile_command)
app.command("course")(course_and_grade.course_command)
app.command("progress")(progress.progress_command)
app.command("handout")(course_and_grade.handout_command)
app.command("grade")(course_and_grade.grade_command)
app.command("doctor")(run_and_check.doctor_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tiling {tiling.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(args: Sequence[str] | None = None) -> None:
    """Run a command and exit. An error that the user can mend is one message, with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot spell every name
        sys.stdout.reconfigure(errors="replace")
    try:
        app(args, prog_name="tiling")
    except (TilingError, ValueError, TypeError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}. Check the path."
        typer.echo(f"Error: {message}", err=True)
        sys.exit(1)
