"""The process that runs one submission. It takes requests and gives data, as lines of JSON."""

import json
import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

from tiling.io.processes import silence, take_pipes

MAX_FILE_BYTES = 2**28


def main(job_file: str) -> None:
    requests: SimpleQueue[bytes] = SimpleQueue()
    incoming, outgoing = take_pipes()

    def send(**message: Any) -> None:
        with suppress(OSError):  # the grader has gone, and _listen sees to that
            outgoing.write(json.dumps(message).encode() + b"\n")
            outgoing.flush()

    with suppress(OSError):  # if a container runs out of memory, Linux must not end the grader
        Path("/proc/self/oom_score_adj").write_text("1000")

    import tiling
    from tiling.grading.assignment import choose_exercises
    from tiling.grading.workspace import Workspace

    job = json.loads(Path(job_file).read_bytes())
    tiling.emulate()
    file = job["file"] and Path(job["file"])
    for name in job["handouts"]:  # into the working folder
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.parent / name, name)
    exercises = choose_exercises(file, job["exercises"])
    threading.Thread(target=_listen, args=(incoming, requests, job["scratch"]), daemon=True).start()
    silence(2)  # until now, it could tell the grader why this process did not start
    send(ready=True)

    workspace = None
    while request := json.loads(requests.get()):
        _set_backstops(job["time_limit_s"])
        workspace = workspace or Workspace(job["documents"], file and file.parent)
        if "exercise" not in request:
            candidates = {name: workspace.candidates(each) for name, each in exercises.items()}
            send(candidates=candidates, errors=workspace.syntax_errors())
            continue
        attempt, errors = workspace.attempt(
            exercises[request["exercise"]],
            job["seed"],
            request["document"],
            request["skipped"],
            announce=lambda place: send(running=place),
        )
        send(attempt=attempt.to_json(), errors=errors)


def _listen(incoming: IO[bytes], requests: SimpleQueue[bytes], scratch: str) -> None:
    for line in incoming:
        requests.put(line)
    # The grader has gone, so nobody else would tidy up, or stop an endless loop.
    os.chdir(Path(scratch).parent)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _set_backstops(time_limit_s: float) -> None:
    """The grader enforces the limits. These still hold if it is killed."""
    if sys.platform == "win32":
        return
    import resource

    for kind, limit in {
        resource.RLIMIT_CPU: int(time.process_time() + 2 * time_limit_s + 10),
        resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
        resource.RLIMIT_CORE: 0,
    }.items():
        with suppress(ValueError, OverflowError, OSError):  # the machine's own limit is lower
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


if __name__ == "__main__":
    main(sys.argv[1])
