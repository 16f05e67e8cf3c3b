"""Parquet files and directories of them, read in batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastcrowd._runtime import memory
from fastcrowd._runtime.arrays import Array
from fastcrowd.encoding import Encoded
from fastcrowd.encoding.arrow import get_value_type, is_text
from fastcrowd.io.formats import table_reader
from fastcrowd.io.formats.frames import decode_class_labels, get_arrow_shape, read_features
from fastcrowd.io.formats.table_reader import Shape, TableReader

_BATCH_ROWS = 1 << 20
_BYTES_PER_ROW = 24
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetReader(TableReader):
    """The `files` as one table. A subdirectory of `root` such as `day=3` adds a column."""

    is_text = False

    def __init__(self, files: Sequence[Path | BinaryIO], root: Path) -> None:
        self._partitions = partitions = [(file, _parse_hive_keys(file, root)) for file in files]
        footers = [parquet.read_metadata(file) for file, _ in partitions]
        self._n_rows = sum(footer.num_rows for footer in footers)
        self._schemas = [footer.schema.to_arrow_schema() for footer in footers]
        self._features = list(map(read_features, self._schemas))
        super().__init__(dict.fromkeys([*self._schemas[0].names, *partitions[0][1]]))
        self.row_ids = _read_range_index(self._schemas[0], self._n_rows)
        self.path, self.has_row_ids = root, self.row_ids is not None

    def read_column(self, name: str) -> pa.ChunkedArray:
        field = self._unify_field(name)
        return pa.chunked_array([array for (array,) in self._iter_batches([field])], field.type)

    def get_shape(self, name: str) -> Shape:
        return get_arrow_shape(self._unify_field(name).type)

    def encode_columns(self, names: Sequence[str]) -> list[Encoded]:
        fields = list(map(self._unify_field, names))
        if not fields or (any(pa.types.is_nested(field.type) for field in fields) and self._n_rows):
            return super().encode_columns(names)
        return table_reader.encode_batches(self._iter_batches(fields), len(fields))

    def _unify_field(self, name: str) -> pa.Field:
        """Return the column's field, with a type that holds its values from every file."""
        name, schemas = self.headings[self._index_by_name[name]], []
        for index, (file, keys) in enumerate(self._partitions):
            schema, feature = self._schemas[index], self._features[index].get(name)
            if name not in schema.names and name not in keys:
                raise ValueError(f"{file} has no column {name!r}; read it separately")
            dtype = get_value_type(schema.field(name).type) if name in schema.names else pa.string()
            dtype = decode_class_labels(pa.nulls(0, dtype), feature).type
            schemas.append(pa.schema({name: pa.large_string() if is_text(dtype) else dtype}))
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)

    def _iter_batches(self, fields: list[pa.Field]) -> Iterator[list[pa.Array]]:
        memory.require_bytes(self._n_rows * _BYTES_PER_ROW, f"reading {self._n_rows:,} votes")
        schema = pa.schema(fields)
        for (path, keys), features in zip(self._partitions, self._features, strict=True):
            keys = {name: value for name, value in keys.items() if value != _NULL_PARTITION}
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                columns = list({*file.schema_arrow.names} & {*schema.names})
                for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                    yield [
                        decode_class_labels(batch[name], features.get(name)).cast(dtype)
                        if name in columns
                        else pa.repeat(pa.scalar(keys.get(name), dtype), len(batch))
                        for name, dtype in zip(schema.names, schema.types, strict=True)
                    ]


def _parse_hive_keys(file: Path | BinaryIO, root: Path) -> dict[str, str]:
    parts = file.relative_to(root).parts[:-1] if isinstance(file, Path) else ()
    return dict(unquote(part).split("=", 1) for part in parts if "=" in part)


def _read_range_index(schema: pa.Schema, n_rows: int) -> Array | None:
    """pandas stores a RangeIndex in the metadata, and not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        match index:
            case {"name": name, "start": start, "stop": stop, "step": step} if name or start:
                return ids if len(ids := np.arange(start, stop, step)) == n_rows else None
    return None
