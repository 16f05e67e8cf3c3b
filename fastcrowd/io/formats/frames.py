"""In-memory tables: frames of any library, Hugging Face datasets, and dense and sparse matrices."""

import json
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.dtypes import ObjectDType
lazy import pandas as pd
lazy import pyarrow.compute as pc

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import Array
from fastcrowd.encoding import Encoded, Ids, check_column, encode_column, estimate_encoding_work
from fastcrowd.encoding.columns import encode_integer_columns, is_integer_column
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.io.answers import Answers, Question
from fastcrowd.io.formats import table_reader
from fastcrowd.io.formats.table_reader import Cells, Column, Shape, TableReader, is_list
from fastcrowd.io.options import COLUMN_LAYOUTS, Options


class FrameReader(TableReader):
    """A pandas, polars or Arrow table, a Hugging Face dataset, or a dict of columns."""

    first_row_number = 0

    def __init__(self, frame: Any, is_text: bool = False) -> None:
        features = None
        if hasattr(frame, "with_format") and hasattr(frame, "num_rows"):  # Hugging Face
            if isinstance(frame, Mapping):
                raise TypeError(f"the dataset has the splits {', '.join(frame)}; pass one of them")
            # Slicing applies any filter or shuffle, which the underlying table ignores.
            frame, features = frame.with_format("arrow")[:], frame.features.to_dict()
        elif hasattr(type(frame), "collect_schema"):  # polars
            frame = frame.collect() if hasattr(frame, "collect") else frame
        elif isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
            keys = dict.fromkeys(key for row in frame for key in row)
            frame = {key: [row.get(key) for row in frame] for key in keys}
        if isinstance(frame, pa.Table | pa.RecordBatch):
            headings, features = frame.column_names, features or read_features(frame.schema)
            column_features = map(features.get, headings)
            columns = map(decode_class_labels, frame.columns, column_features, strict=True)
            self._get_column: Any = list(columns).__getitem__
        elif hasattr(frame, "to_series") and hasattr(frame, "columns"):
            headings, self._get_column = frame.columns, partial(_get_polars_column, frame)
        elif hasattr(frame, "iloc") and hasattr(frame, "columns"):
            headings, self._get_column = frame.columns, cache(partial(_get_pandas_column, frame))
        elif isinstance(frame, Mapping):
            for name, column in frame.items():
                check_column(f"the column {name!r}", column)
            if len(set(map(len, frame.values()))) > 1:
                raise ValueError("the columns must have one length")
            headings, self._get_column = frame, list(frame.values()).__getitem__
        else:
            raise TypeError(
                "votes must be a pandas, polars or Arrow table or a list of dicts, not "
                f"{type(frame).__name__}; Votes takes three sequences, and Votes.from_wide a matrix"
            )
        super().__init__(headings)
        self.is_text = is_text
        if hasattr(frame, "iloc"):
            self.row_ids = frame.index
            self.has_row_ids = frame.index.name is not None or not hasattr(frame.index, "step")

    def encode_columns(self, names: Sequence[str]) -> list[Encoded]:
        columns = list(map(self._get_column, self.get_indices(names)))
        if all(map(is_integer_column, columns)) and len(set(map(len, columns))) == 1:
            return encode_integer_columns(columns)
        tasks, work = list(zip(names, columns, strict=True)), estimate_encoding_work(columns)
        return threads.run_tasks(lambda task: table_reader.encode_named_column(*task), tasks, work)

    def read_column(self, name: str) -> Column:
        column = self._get_column(self._index_by_name[name])
        return to_object_array(column) if isinstance(column, list) else column

    def get_shape(self, name: str) -> Shape:
        column = self._get_column(self._index_by_name[name])
        if isinstance(column, Encoded):
            return table_reader.infer_shape(column.ids.values)
        if isinstance(column, pa.Array | pa.ChunkedArray):
            return get_arrow_shape(column.type)
        if (dtype := getattr(column, "dtype", None)) is None or isinstance(dtype, ObjectDType):
            return table_reader.infer_shape(cell for cell in column if cell is not None)
        return get_arrow_shape(dtype.pyarrow_dtype) if hasattr(dtype, "pyarrow_dtype") else "value"


def _get_pandas_column(frame: pd.DataFrame, index: int) -> Column:
    """Select by name where names are unique, which is several times faster than by position."""
    has_unique_names = frame.columns.is_unique and frame.columns.nlevels == 1
    return frame[frame.columns[index]] if has_unique_names else frame.iloc[:, index]


def _get_polars_column(frame: Any, index: int) -> Column:
    series = frame.to_series(index)
    return series.to_arrow() if series.dtype.is_nested() else series


class _MatrixReader(FrameReader):
    has_header = False

    def __init__(self, matrix: Array) -> None:
        super().__init__(dict(enumerate(matrix.T)))
        self._matrix = matrix

    def _read_filled_cells(self, names: Sequence[str]) -> Cells:
        """Encode a numeric matrix in one call."""
        if self._matrix.dtype.kind != "f" and not is_integer_column(self._matrix):
            return super()._read_filled_cells(names)
        values = self._matrix[:, self.get_indices(names)].ravel()
        is_present = np.ma.filled(values == values, False)
        rows, columns = np.divmod(np.flatnonzero(is_present), len(names))
        labels = encode_column(np.asarray(values[is_present]))
        return Cells(rows, columns, labels, len(self._matrix))


def open_matrix(matrix: Any) -> TableReader:
    if not isinstance(matrix, np.ndarray):
        matrix = np.array(matrix, dtype=object)
    if matrix.dtype.names:
        return FrameReader({name: matrix[name] for name in matrix.dtype.names})
    if matrix.ndim != 2:
        raise ValueError("a matrix must have a row for each item, with a cell for each worker")
    return _MatrixReader(np.asarray(matrix) if isinstance(matrix, np.matrix) else matrix)


def read_sparse(matrix: Any, options: Options) -> Answers:
    """Read every stored cell as a vote, including a zero. The matrix is never made dense."""
    for name in ("item", "worker", "label", "keep", "gold_column", *COLUMN_LAYOUTS):
        if getattr(options, name) is not None:
            raise ValueError(f"a sparse matrix has no named columns, so omit {name}=")
    if matrix.ndim != 2:
        raise ValueError("a sparse matrix must have 2 dimensions: items and workers")
    cells = matrix.tocoo()
    items = Encoded(cells.row.astype(np.int32), Ids(np.arange(matrix.shape[0])))
    workers, labels = encode_column(cells.col.astype(int)), encode_column(cells.data)
    if len(labels.ids) == 1:  # SciPy drops zeros when it converts a dense matrix.
        raise ValueError(
            f"every stored cell of the matrix is {labels.ids.values[0]}, and an empty cell is no "
            "vote; if 0 is a label, store it, or number the classes from 1"
        )
    source = "item from the rows, workers from the columns"
    return Answers(items, workers, {"label": Question(labels)}, False, source)


def get_arrow_shape(arrow_type: pa.DataType) -> Shape:
    if is_list(arrow_type):
        return "object" if pa.types.is_struct(arrow_type.value_type) else "list"
    return "object" if pa.types.is_struct(arrow_type) else "value"


def read_features(schema: pa.Schema) -> dict[str, Any]:
    """Return the Hugging Face feature of each column, from the schema's metadata."""
    match json.loads((schema.metadata or {}).get(b"huggingface", "null")):
        case {"info": {"features": dict(features)}}:
            return features
    return {}


def decode_class_labels(array: pa.Array, feature: Any) -> pa.Array:
    """Replace Hugging Face `ClassLabel` indices by their names, at any depth. -1 is no label."""
    if "ClassLabel" not in repr(feature):
        return array
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    match feature:
        # The array's type shows the nesting: a Sequence of a dict is stored as a struct of lists.
        case [inner] | {"_type": "Sequence" | "List" | "LargeList", "feature": inner}:
            return decode_class_labels(array, inner)
        case _ if is_list(array.type):
            offsets = np.append(0, pc.list_value_length(array).fill_null(0)).cumsum()
            values = decode_class_labels(array.flatten(), feature)
            return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())
        case dict() if pa.types.is_struct(array.type):
            names = array.type.names
            fields = map(decode_class_labels, array.flatten(), map(feature.get, names), strict=True)
            return pa.StructArray.from_arrays(list(fields), names, mask=array.is_null())
        case {"names": list(names)} if pa.types.is_integer(array.type):
            indices = pc.if_else(pc.less(array, 0), None, array)
            if (max_index := pc.max(indices).as_py() or 0) >= len(names):
                raise ValueError(f"the ClassLabel index {max_index} has no name; fix the features")
            return pa.array(names, pa.large_string()).take(indices)
    return array
