"""The model file: NumPy arrays and a JSON header in one .npz archive."""

import json
import os
from dataclasses import fields
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy
lazy from scipy.sparse import csr_array

from fastcrowd import methods
from fastcrowd._runtime.arrays import Array
from fastcrowd._runtime.errors import check_choice, check_count
from fastcrowd.encoding import Ids, encode_column
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.io.options import SCALES
from fastcrowd.methods.base import PER_ID_PARAMETERS, FittedState, Method
from fastcrowd.model.migrations import migrate_state
from fastcrowd.model.state import ModelData, ModelGroup, ModelState
lazy from fastcrowd.io.export.outputs import open_output

type _Header = dict[str, Any]
type _Arrays = dict[str, Array]

FORMAT = "fastcrowd-model"
VERSION = 4
_CSR_FIELDS = "data", "indices", "indptr"
_ID_TYPES = {str, int, float, bool}
# Files are written uncompressed, but a user may have recompressed one.
_MAX_COMPRESSION_RATIO = 100
_MIN_SIZE_LIMIT = 32_000_000


class ModelFileError(ValueError):
    """A file is damaged, is not a model, or has a newer format version.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.load("examples/votes.csv")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    ModelFileError: examples/votes.csv is damaged or is not a fastcrowd model ...
    """


def write_model(path: str | os.PathLike[str], model: ModelData) -> None:
    with open_output(path, "model") as stream:
        np.savez(stream, **_serialize_model(model))  # type: ignore[arg-type]


def _serialize_model(model: ModelData) -> _Arrays:
    if isinstance(model, ModelState):
        header, arrays = _serialize_state(model)
    else:
        header = {"kind": model.kind, "parts": list(map(_to_json_id, model))}
        arrays = {
            f"parts/{index}/{name}": array
            for index, part in enumerate(model.values())
            for name, array in _serialize_model(part).items()
        }
    header = {"format": FORMAT, "version": VERSION, **header, "arrays": sorted(arrays)}
    text = json.dumps(header, default=lambda value: value.tolist())
    return arrays | {"header": np.frombuffer(text.encode(), np.uint8)}


def _serialize_state(model: ModelState) -> tuple[_Header, _Arrays]:
    arrays = {f"shared/{name}": array for name, array in model.state.shared.items()}
    if model.ratings:
        for section, tables in model.ratings._asdict().items():
            arrays |= {f"ratings/{section}/{name}": array for name, array in tables.items()}
    sparse_widths = {}
    for name, table in model.state.by_worker.items():
        if isinstance(table, np.ndarray):
            arrays[f"by_worker/{name}"] = table
        else:
            sparse_widths[name] = table.shape[1]
            arrays |= {f"sparse/{name}/{field}": getattr(table, field) for field in _CSR_FIELDS}
    method = model.method
    header = {
        "method": method.name,
        "parameters": {field.name: getattr(method, field.name) for field in fields(method)},
        "classes": _to_json_ids(model.class_ids),
        "positive": None if model.positive is None else _to_json_id(model.positive),
        "scale": model.scale,
        "workers": _to_json_ids(model.worker_ids),
        "sparse_widths": sparse_widths,
    }
    return header, arrays


def _to_json_ids(ids: Ids) -> list[str | float]:
    return ids.values.tolist() if ids.is_plain else list(map(_to_json_id, ids.values))


def _to_json_id(value: Any) -> str | float:
    """Keep JSON's scalar types. Convert any other id to its canonical text, which matches it."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, str | int | float) else to_canonical_text(value)


def read_model(path: str | os.PathLike[str]) -> ModelData:
    """Read a model file, and validate its header and every array."""
    with Path(path).open("rb") as stream:
        try:
            arrays = _read_archive(stream)
            header = json.loads(arrays.pop("header").tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"the format is {header['format']!r:.60}")
            check_count("version", header["version"])
            if header["version"] <= VERSION:
                return _parse_model(header, arrays)
        except MemoryError:
            raise
        except Exception as error:  # On damaged input, zipfile, zlib and json raise many types.
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise ModelFileError(
                f"{os.fspath(path)} is damaged or is not a fastcrowd model ({cause:.200}); "
                "save the model again"
            ) from error
    raise ModelFileError(
        f"{os.fspath(path)} has model format {header['version']}, which is newer than this "
        f"fastcrowd supports ({VERSION}); upgrade fastcrowd"
    )


def _read_archive(stream: BinaryIO) -> _Arrays:
    """Read the arrays by name, using memory that is bounded by a multiple of the file size."""
    size_limit = max(_MIN_SIZE_LIMIT, _MAX_COMPRESSION_RATIO * stream.seek(0, os.SEEK_END))
    with ZipFile(stream) as archive:
        members = archive.infolist()
        if (byte_count := sum(member.file_size for member in members)) > size_limit:
            raise ValueError(f"the archive would expand to {byte_count / 1e6:,.0f} MB")
        arrays = {}
        for member in members:
            if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise ValueError(f"compression method {member.compress_type} is not supported")
            with archive.open(member) as file:
                content = file.read(member.file_size)
            arrays[member.filename.removesuffix(".npy")] = _parse_array(content)
    return arrays


def _parse_array(content: bytes) -> Array:
    """Parse .npy bytes. `np.load` would first allocate whatever shape the header declares."""
    stream = BytesIO(content)
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell())
    values = values.reshape(shape, order="F" if is_fortran else "C")
    return values.astype(dtype.newbyteorder("="), order="C")


def _parse_model(header: _Header, arrays: _Arrays) -> ModelData:
    if sorted(arrays) != header["arrays"]:
        raise ValueError("the archive's members differ from 'arrays' in the header")
    return _parse_group(header, arrays) if "parts" in header else _parse_state(header, arrays)


def _select_prefix(prefix: str, arrays: _Arrays) -> _Arrays:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _parse_group(header: _Header, arrays: _Arrays) -> ModelGroup:
    _parse_ids("parts", header["parts"])
    kind, parts, member_count = header["kind"], {}, 0
    for index, name in enumerate(header["parts"]):
        members = _select_prefix(f"parts/{index}/", arrays)
        member_count += len(members)
        part_header = json.loads(members.pop("header").tobytes()) | {"version": header["version"]}
        parts[name] = _parse_model(part_header, members)
    if member_count < len(arrays) or not all(_is_valid_part(kind, part) for part in parts.values()):
        raise ValueError("'parts' in the header does not match 'kind' or the archive's members")
    return ModelGroup(parts, kind)


def _is_valid_part(kind: object, part: ModelData) -> bool:
    if isinstance(part, ModelGroup):
        return kind == "question" and part.kind == "option"
    return kind == "question" or (kind == "option" and part.classes.tolist() == [False, True])


def _parse_state(header: _Header, arrays: _Arrays) -> ModelState:
    scale, workers = header.get("scale"), _parse_ids("workers", header["workers"])
    check_choice("scale", scale, (None, *SCALES))
    has_no_classes = scale == "interval" and header["classes"] == []
    classes = Ids(np.empty(0)) if has_no_classes else _parse_ids("classes", header["classes"])
    by_worker = _select_prefix("by_worker/", arrays)
    for name, width in header["sparse_widths"].items():
        by_worker[name] = _parse_csr(name, (len(workers), width), arrays)

    method = _parse_method(header, classes)
    if scale == "interval" and not method.returns_scores:
        raise ValueError(f"{method.name} has no model on the interval scale")
    if method.returns_scores and scale not in ("ordinal", "interval"):
        raise ValueError(f"{method.name} has no model with scale={scale!r}")
    label_count = 2 if method.two_classes_only else len(classes)
    state = FittedState(_select_prefix("shared/", arrays), by_worker)
    state = migrate_state(header["version"], method.name, state, label_count)
    method.get_state_layout(label_count).check(*state, len(workers))
    _check_positive(header["positive"], classes)
    ratings = _parse_rating_state(arrays, len(workers))
    return ModelState(method, classes, header["positive"], workers, state, scale, ratings)


def _parse_rating_state(arrays: _Arrays, n_workers: int) -> FittedState | None:
    if not _select_prefix("ratings/", arrays):
        return None
    sections = [_select_prefix(f"ratings/{section}/", arrays) for section in FittedState._fields]
    state = FittedState(*sections)
    methods.create_method(methods.DEFAULT_FOR_RATINGS).get_state_layout(0).check(*state, n_workers)
    return state


def _parse_ids(key: str, values: object) -> Ids:
    """Return the ids in their saved order, which is the row order of the tables."""
    if not (isinstance(values, list) and values and set(map(type, values)) <= _ID_TYPES):
        raise ValueError(f"{key!r} is not a list of strings or numbers")
    encoded_column = encode_column(values)
    if len(encoded_column.ids) != len(values):
        raise ValueError(f"{key!r} has a duplicate or missing value")
    return encoded_column.ids.take(encoded_column.codes)


def _parse_method(header: _Header, classes: Ids) -> Method:
    parameters = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in header["parameters"].items()
    }
    if any(parameters.get(name) is not None for name in PER_ID_PARAMETERS):
        raise ValueError("a parameter is given by id, which no saved model has")
    method = methods.create_method(header["method"], **parameters).bind_classes(classes)
    if not method.supports_prior or (method.two_classes_only and len(classes) > 2):
        raise ValueError(f"{method.name} has no model of {len(classes)} classes")
    return method


def _check_positive(positive: object, classes: Ids) -> None:
    """Require one of two classes. With a single class, it may also be the unobserved one."""
    if positive is None:
        return
    if type(positive) not in _ID_TYPES or len(classes) not in (1, 2):
        raise ValueError("'positive' is invalid for the classes")
    if len(classes) == 2 and classes.find_codes([positive])[0] < 0:
        raise ValueError("'positive' is not one of the two classes")


def _parse_csr(name: str, shape: tuple[int, int], arrays: _Arrays) -> csr_array:
    data, indices, indptr = (arrays[f"sparse/{name}/{field}"] for field in _CSR_FIELDS)
    # SciPy would truncate float indices and drop surplus entries, and skips checks if none remain.
    are_integers = indices.dtype.kind == indptr.dtype.kind == "i"
    if not are_integers or indptr[-1] != len(data) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"the indices of {name} do not match its values")
    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format()
    return matrix
