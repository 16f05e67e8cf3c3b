"""Probabilities in a table: a column of stated confidences, or a classifier's output."""

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import to_arrow
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.normalize.labels import normalize_labels
from fastcrowd.io.options import Options


def read_probabilities(table: TableReader, name: str, option: str) -> FloatArray:
    """Read the column `name` as numbers from 0 to 1, with NaN for a blank."""
    column = None if table.is_text else to_arrow(table.read_column(name))
    if column is not None and pa.types.is_floating(column.type):
        values = column.to_numpy()
        invalid_values = values[(values < 0) | (values > 1)][:6].tolist()
    else:
        (cells,) = table.encode_columns([name])
        codes, ids = normalize_labels(cells, Options(scale="interval"), is_text=True).labels
        labels = ids.values.tolist()
        invalid_values = [x for x in labels if not (isinstance(x, int | float) and 0 <= x <= 1)]
        values = np.append(ids.values, np.nan)[codes]
    if invalid_values:
        raise ValueError(
            f"{option}= must have probabilities from 0 to 1, but the column {name!r} has "
            f"{format_values(invalid_values)}"
        )
    return np.asarray(values, np.float64)
