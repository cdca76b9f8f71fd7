"""Running a module in a Python of its own, which may crash or be stopped, and talking to it."""

import os
import subprocess
import sys
from pathlib import Path
from typing import IO, Any


def environment(*searched_first: Path, **settings: str) -> dict[str, str]:
    """For a Python that finds the same modules as this one, in whichever folder it starts."""
    folders = (Path(str(each)).absolute() for each in (*searched_first, *sys.path))
    return {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(map(str, folders))}


def start(
    module: str, *args: str, env: dict[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    """Ctrl-C reaches only the parent, which must then stop it. The module calls `take_pipes`."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *args],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        env=env,
        **options,
    )


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Requests and replies. Afterwards `input` finds nothing, and `print` reaches nobody."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    silence(0)
    silence(1)
    return pipes


def silence(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)
