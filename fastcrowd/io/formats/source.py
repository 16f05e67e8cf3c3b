"""A file's bytes and text, which can be read several times."""

import codecs
import gzip
import io
import json
import re
import sys
import zipfile
import zlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

import pyarrow as pa

from fastcrowd._runtime import memory
from fastcrowd.io.errors import CorruptFileError, DecodingError

STANDARD_INPUT = "-"

# Votes compress by a factor of 5 to 30, and a very sparse wide table by 200.
_MAX_EXPANSION_RATIO, _MAX_UNCHECKED_BYTES = 300, 128_000_000
_BLOCK_BYTES, _BUFFER_BYTES = 1 << 22, 1 << 16
_MEMORY_PER_BYTE = 8  # Of a file that is parsed whole, into Python objects.
_ARCHIVE_ERRORS = EOFError, OSError, zlib.error, zipfile.BadZipFile


class Source:
    """A file, a pipe, standard input or a member of an archive, gzipped or not."""

    def __init__(self, path: Path, encoding: str | None = None, data: bytes | None = None) -> None:
        self.path, self._encoding = path, encoding
        if data is None and str(path) == STANDARD_INPUT:
            data = sys.stdin.buffer.read()
        if (prefix := data) is None:
            with path.open("rb") as stream:
                prefix = stream.read(_BUFFER_BYTES)
                # A small file is cheaper to cache than to reopen, and a pipe cannot be reopened.
                if len(prefix) < _BUFFER_BYTES or not path.is_file():
                    data = prefix + stream.read()
        self._data, self._is_gzipped = data, prefix.startswith(b"\x1f\x8b")
        self.is_plain_file = data is None and not self._is_gzipped

    def open_binary(self) -> BinaryIO:
        stream = self.path.open("rb") if self._data is None else io.BytesIO(self._data)
        return io.BufferedReader(_GzipReader(stream), _BUFFER_BYTES) if self._is_gzipped else stream

    def read_prefix(self, n_bytes: int) -> bytes:
        with self.open_binary() as stream:
            return stream.read(n_bytes)

    def read_bytes(self) -> bytes:
        """Read the whole file, for a format that cannot be parsed as a stream."""
        if self._data is not None and not self._is_gzipped:
            return self._data
        blocks: list[bytes] = []
        with self.open_binary() as stream:
            while block := stream.read(_BLOCK_BYTES):
                blocks.append(block)
                n_bytes = len(blocks) * _BLOCK_BYTES
                memory.require_bytes(n_bytes * _MEMORY_PER_BYTE, f"holding {self.path} in memory")
        return b"".join(blocks)

    @contextmanager
    def open_text(self, in_memory: bool = False) -> Iterator[TextIO]:
        """Decode with universal newlines. A byte-order mark takes precedence over `encoding`."""
        encoding = self._encoding or "UTF-8"
        if (prefix := self.read_prefix(3)).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "UTF-16"
        elif prefix == codecs.BOM_UTF8:
            encoding = "UTF-8-sig"
        with io.BytesIO(self.read_bytes()) if in_memory else self.open_binary() as stream:
            try:
                text = io.TextIOWrapper(stream, encoding)
            except LookupError:
                raise ValueError(f"encoding={encoding!r} is unknown; try 'cp1252'") from None
            try:
                yield text
            except UnicodeDecodeError as error:
                valid_bytes = self.read_prefix(stream.tell() - len(error.object) + error.start)
                line = 1 + len(re.findall("\r\n?|\n", valid_bytes.decode(encoding, "ignore")))
                raise DecodingError(
                    f"line {line} is not valid {encoding} text; save the file as UTF-8, or pass "
                    "its encoding, usually encoding='cp1252' for a Western spreadsheet"
                ) from None


class _GzipReader(io.RawIOBase):
    """A gzip stream that raises as soon as it exceeds the expansion limit."""

    def __init__(self, compressed: BinaryIO) -> None:
        self._compressed, self._expanded = compressed, gzip.GzipFile(fileobj=compressed)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._expanded.tell()

    def readinto(self, buffer: Buffer) -> int:
        n_bytes = self._expanded.readinto(buffer)
        check_expansion(self._compressed.tell(), self.tell())
        return n_bytes

    def close(self) -> None:
        self._compressed.close()
        super().close()


def check_expansion(compressed_size: int, expanded_size: int) -> None:
    if expanded_size > max(_MAX_UNCHECKED_BYTES, _MAX_EXPANSION_RATIO * compressed_size):
        raise ValueError(
            f"the file expands to over {_MAX_UNCHECKED_BYTES // 10**6} MB and over "
            f"{_MAX_EXPANSION_RATIO} times its size, which is the limit; decompress it first"
        )


@contextmanager
def attach_path_to_errors(path: Path | None) -> Iterator[None]:
    """Raise each error about a file's content as a `ValueError` that names `path`."""
    if path is None:
        yield
        return
    name = "standard input" if str(path) == STANDARD_INPUT else path
    try:
        yield
    except MemoryError:
        raise
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply to be a table of votes") from None
    except (*_ARCHIVE_ERRORS, UnicodeError, json.JSONDecodeError, pa.ArrowException) as error:
        if getattr(error, "errno", None):  # From the operating system, not about the content.
            raise
        message = f"{name} is corrupt or truncated ({error}); export it again"
        raise CorruptFileError(message) from None
    except ValueError as error:
        error.args = (f"{name}: {error}",)
        raise
