"""An edited model file is rejected, or else loads exactly as written and predicts finite values."""

import json
import warnings
import zipfile

import numpy as np
import pytest
from scipy.sparse import csr_array

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd.model import serialization

SAVING_METHODS = {
    method.name: method
    for method in map(methods.create_method, reversed(methods.NAMES))
    if method.supports_prior
} | {"bsp-two-coin": fc.BSP(two_coin=True)}
UNEXPECTED_VALUES = [None, True, -1, 0, 1.5, 10**30, float("nan"), "x", [], [None], {}, {"x": 1}]
OPTIONAL_ARRAYS = {"by_worker/conversion"}  # Older files lack these.


def encode_header(header):
    return np.frombuffer(json.dumps(header).encode(), np.uint8)


def read_members(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def assert_model_equals_members(model, header, arrays):
    """Compare the model with an independent parse of the documented file format."""
    if "parts" in header:
        assert (model.kind, list(model)) == (header["kind"], header["parts"])
        for index, part in enumerate(model.values()):
            prefix = f"parts/{index}/"
            members = {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}
            assert_model_equals_members(part, json.loads(members.pop("header").tobytes()), members)
        return
    assert (model.workers.tolist(), model.classes.tolist()) == (
        header["workers"],
        header["classes"],
    )
    assert (model.positive, model.scale) == (header["positive"], header.get("scale"))
    for key, expected in arrays.items():
        state = model.ratings if key.startswith("ratings/") else model.state
        section, name, *field = key.removeprefix("ratings/").split("/")
        if section != "sparse":
            np.testing.assert_array_equal(getattr(state, section)[name], expected, key)
        elif field == ["data"]:
            csr = [arrays[f"sparse/{name}/{part}"] for part in ("data", "indices", "indptr")]
            shape = len(header["workers"]), header["sparse_widths"][name]
            expected = csr_array(tuple(csr), shape).toarray()
            np.testing.assert_array_equal(state.by_worker[name].toarray(), expected, key)


class SavedModel:
    """A method's model file, split into members that a test can edit."""

    def __init__(self, method, path):
        self.path, n_classes = path, 2 if method.two_classes_only else 3
        self.votes, truth = fc.simulate(30, 6, 3, n_classes=n_classes)
        fc.aggregate(self.votes, method, gold=truth[:10] if method.needs_gold else None).save(path)
        self.header, self.arrays = read_members(path)

    def load_members(self, header, arrays):
        """Write and load a file with these members. Return None if it is rejected."""
        with self.path.open("wb") as stream:
            np.savez(stream, header=encode_header(header), **arrays)
        try:
            model = fc.load(self.path)
        except fc.ModelFileError:
            return None
        assert_model_equals_members(model, header, arrays)
        return model

    def assert_valid_predictions(self, model, edit, refit=True):
        results = [model.predict(self.votes)]
        if refit and not model.method.needs_gold:  # That method's sampler is too slow here.
            results.append(fc.aggregate(self.votes, prior=model))
        for result in results:
            values = result.score if result.proba is None else result.proba
            assert np.isfinite(values).all(), edit
            assert result.proba is None or (result.proba >= 0).all(), edit


@pytest.fixture(scope="module", params=SAVING_METHODS)
def saved(request, tmp_path_factory):
    with warnings.catch_warnings(action="ignore", category=fc.ConvergenceWarning):
        path = tmp_path_factory.mktemp("models") / "model.npz"
        yield SavedModel(SAVING_METHODS[request.param], path)


def replace_element(array, value, rng):
    edited = array.copy()
    edited.flat[rng.integers(array.size)] = value
    return edited


def generate_invalid_arrays(array, rng):
    yield from (array[None], array.astype(complex), array.astype(str), np.append(array, 1))
    if array.size and array.dtype.kind == "f":
        yield from (replace_element(array, value, rng) for value in (np.nan, np.inf, -1e300, 1e300))
    elif array.size:
        yield replace_element(array, np.iinfo(array.dtype).min, rng)
        yield replace_element(array, np.iinfo(array.dtype).max, rng)
        yield array + 0.5


def generate_plausible_arrays(array, rng):
    if array.size:
        yield from (np.zeros_like(array), np.flip(array), rng.permuted(array), -array)
        values = (1e-300, 1e-9, 1e12) if array.dtype.kind == "f" else ()
        yield from (replace_element(array, value, rng) for value in (-1, 0, 1, 7, *values))


def generate_json_edits(value):
    """Yield copies of a JSON value with one element replaced, removed or duplicated."""
    yield from UNEXPECTED_VALUES
    if isinstance(value, dict):
        for key, child in value.items():
            yield {name: value[name] for name in value if name != key}
            yield from (value | {key: edited} for edited in generate_json_edits(child))
    elif isinstance(value, list) and value:
        yield from (value[1:], value + value[:1], value[:-1] + value[:1], value[::-1])
        yield from ([*value[:-1], element] for element in UNEXPECTED_VALUES)


def test_edited_array_is_rejected_or_loaded_exactly(saved):
    rng = np.random.default_rng(0)
    saved.assert_valid_predictions(saved.load_members(saved.header, saved.arrays), "no edit")
    for name, array in saved.arrays.items():
        others = {key: value for key, value in saved.arrays.items() if key != name}
        model = saved.load_members(saved.header | {"arrays": sorted(others)}, others)
        assert (model is not None) == (name.removeprefix("ratings/") in OPTIONAL_ARRAYS), name
        for edited in generate_invalid_arrays(array, rng):
            assert not saved.load_members(saved.header, others | {name: edited}), (name, edited)
        for edited in generate_plausible_arrays(array, rng):
            if model := saved.load_members(saved.header, others | {name: edited}):
                saved.assert_valid_predictions(model, (name, edited))


@pytest.mark.filterwarnings("ignore::fastcrowd.VotesWarning")
def test_edited_header_is_rejected_or_loaded_exactly(saved):
    other_methods = [saved.header | {"method": name} for name in methods.NAMES]
    for header in [*generate_json_edits(saved.header), *other_methods]:
        if model := saved.load_members(header, saved.arrays):
            try:
                saved.assert_valid_predictions(model, header, refit=False)
            except fc.ModelMismatchError:  # A valid model whose classes differ from the batch's.
                assert header["classes"] != saved.header["classes"]


@pytest.mark.filterwarnings("ignore::fastcrowd.VotesWarning")
def test_edited_model_group_is_rejected_or_loaded_exactly(tmp_path):
    saved = SavedModel(fc.Harmonic(), tmp_path / "model.npz")
    votes = {"single": saved.votes, "multi": fc.Votes([1, 2], [0, 0], [["x", "y"], []])}
    fc.aggregate(votes, "harmonic").save(saved.path)
    header, arrays = read_members(saved.path)
    files = [(edited, arrays) for edited in generate_json_edits(header)]
    for edited in generate_json_edits(json.loads(arrays["parts/1/header"].tobytes())):
        files.append((header, arrays | {"parts/1/header": encode_header(edited)}))
    for name, array in arrays.items():
        assert not saved.load_members(header, arrays | {name: np.full(array.shape, np.nan)}), name
    models = [model for members in files if (model := saved.load_members(*members))]
    assert 0 < len(models) < len(files) / 2
    for model in models:
        if list(model) == ["single", "multi"] and set(model["multi"].classes) == {"x", "y"}:
            assert all(np.isfinite(part.proba).all() for part in model.predict(votes).values())


def test_comparison_detects_misread_array(tmp_path, monkeypatch):
    saved, parse_array = SavedModel(fc.Harmonic(), tmp_path / "model"), serialization._parse_array

    def parse_with_reversed_rows(content):
        array = parse_array(content)
        return array[::-1] if array.ndim == 2 else array

    monkeypatch.setattr(serialization, "_parse_array", parse_with_reversed_rows)
    with pytest.raises(AssertionError, match="by_worker/beta"):
        saved.load_members(saved.header, saved.arrays)


def test_oversized_member_is_rejected_before_allocation(tmp_path):
    np.savez_compressed(tmp_path / "zeros.npz", header=np.zeros(40_000_000, np.uint8))
    with pytest.raises(fc.ModelFileError, match="would expand to 40 MB"):
        fc.load(tmp_path / "zeros.npz")
    with zipfile.ZipFile(tmp_path / "shape.npz", "w") as file, file.open("header.npy", "w") as npy:
        array_header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(npy, array_header)
    with pytest.raises(fc.ModelFileError, match="is damaged"):
        fc.load(tmp_path / "shape.npz")
