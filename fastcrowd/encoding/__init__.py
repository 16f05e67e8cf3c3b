"""Encoding of ids and labels as dense integer codes.

Codes follow the sorted order of the values, so results do not depend on the order of the rows.
"""

from fastcrowd.encoding.arrow import to_arrow
from fastcrowd.encoding.batches import BatchEncoder
from fastcrowd.encoding.columns import (
    check_column,
    combine_columns,
    concatenate_columns,
    encode_column,
    encode_constant,
    encode_labels,
    estimate_encoding_work,
    recode_column,
    split_key,
)
from fastcrowd.encoding.ids import Encoded, Ids

__all__ = [
    "BatchEncoder",
    "Encoded",
    "Ids",
    "check_column",
    "combine_columns",
    "concatenate_columns",
    "encode_column",
    "encode_constant",
    "encode_labels",
    "estimate_encoding_work",
    "recode_column",
    "split_key",
    "to_arrow",
]
