"""Atomic file replacement."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an exception."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or device cannot be replaced.
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    temp_path = target.with_name(f".{target.name[:100]}.{token_hex(4)}.tmp")
    try:
        anonymous_file = _open_anonymous_file(target.parent)
        with anonymous_file or temp_path.open("xb") as stream:
            descriptor_path = _DESCRIPTOR_DIRECTORY / str(stream.fileno())
            if target.exists():
                shutil.copymode(target, descriptor_path if anonymous_file else temp_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if anonymous_file:  # `src_dir_fd` makes `os.link` follow the symbolic link.
                os.link(descriptor_path, temp_path, src_dir_fd=stream.fileno())
        temp_path.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temp_path.unlink(missing_ok=True)


def _open_anonymous_file(directory: Path) -> BinaryIO | None:
    """Open a file that Linux deletes even if a signal kills the process, or return None."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTOR_DIRECTORY.is_dir():
        with suppress(OSError):  # Some file systems do not support O_TMPFILE.
            return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
