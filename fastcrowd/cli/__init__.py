"""The command line. Heavy imports are lazy, so that `--help` loads only click."""

from fastcrowd.cli.commands import main

__all__ = ["main"]
