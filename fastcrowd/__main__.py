"""The process of the `fastcrowd` command, and of `python -m fastcrowd`."""

import atexit
import gc
import os
import sys

lazy from fastcrowd.cli import main


def run_process() -> None:
    """Run the command line, and exit without freeing the modules, which takes 5% of a short run."""
    gc.disable()  # Imports create many objects but few cycles.
    # numba would import this, if it is installed, only to check whether it is running.
    sys.modules.setdefault("coverage", None)  # type: ignore[arg-type]
    try:
        main(prog_name="fastcrowd")
    except SystemExit as error:
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):  # A closed stream is None.
            stream.flush()
        os._exit(int(error.code or 0))


if __name__ == "__main__":
    run_process()
