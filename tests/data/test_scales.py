"""Whether undeclared numbers are classes or measurements."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc

pytestmark = pytest.mark.filterwarnings("ignore::fastcrowd.VotesWarning")


def make_frame(labels):
    items, workers = np.indices(labels.shape)
    return pd.DataFrame({"item": items.ravel(), "worker": workers.ravel(), "label": labels.ravel()})


def simulate_measurements(noise=20):
    rng = np.random.default_rng(0)
    return rng.uniform(300, 1_900, (300, 1)) + rng.normal(0, noise, (300, 3))


def simulate_codes(majority_code):
    """Sample 30 classes, one of which is very frequent, with uniform errors."""
    rng = np.random.default_rng(0)
    truth = np.where(rng.random((500, 1)) < 0.9, majority_code, rng.integers(30, size=(500, 1)))
    return np.where(rng.random((500, 3)) < 0.55, truth, rng.integers(30, size=(500, 3)))


@pytest.mark.parametrize("majority_code", [0, 5, 15])
@pytest.mark.parametrize("step", [1, 0.5])
def test_codes_with_one_frequent_class_are_nominal(majority_code, step):
    assert fc.aggregate(make_frame(step * simulate_codes(majority_code))).scale == "nominal"


@pytest.mark.parametrize("noise", [20, 600])
def test_noisy_integer_measurements_are_interval(noise):
    assert fc.aggregate(make_frame(simulate_measurements(noise).astype(int))).scale == "interval"


@pytest.mark.parametrize("marker", ["n/a", "#DIV/0!", "-"])
def test_word_among_measurements_requires_abstain(write, marker):
    frame = make_frame(simulate_measurements().round(1)).astype({"label": object})
    frame.loc[7, "label"] = marker
    for source in frame, write(frame.to_csv(index=False)):
        with pytest.raises(ValueError, match=rf"abstain=\['{marker}'\]"):
            fc.aggregate(source)
        result = fc.aggregate(source, abstain=marker)
        assert (result.scale, result.votes.n_votes) == ("interval", 899)


def test_word_among_codes_is_a_class():
    frame = make_frame(simulate_codes(5)).astype({"label": str}).replace({"label": {"7": "other"}})
    assert "other" in fc.Votes.from_frame(frame).classes


def test_ambiguous_thousands_separator_is_rejected(write):
    frame = make_frame(simulate_measurements())
    path = write(frame.assign(label=frame["label"].map("{:,.0f}".format)).to_csv(index=False))
    with pytest.raises(ValueError, match=r"number format of '1,\d+' is ambiguous"):
        fc.read_votes(path)
    assert set(fc.read_votes(path, scale="nominal").classes) == set(pd.read_csv(path)["label"])


@pytest.mark.parametrize("marker", ["n/a", "NA", "#DIV/0!", "-", "NaN"])
@pytest.mark.parametrize("step", [1, 400])
def test_missing_marker_in_wide_ratings_requires_abstain(write, marker, step):
    ratings = (simulate_measurements()[:12] // step).astype(int).astype(object)
    ratings[3, 1] = marker
    path = write(pd.DataFrame(ratings).add_prefix("rater").to_csv(index_label="item"))
    with pytest.raises(ValueError, match=rf"abstain=\['{marker}'\]"):
        fc.read_votes(path)
    assert fc.read_votes(path, abstain=marker).classes.dtype.kind == "i"
    assert marker in fc.read_votes(path, scale="nominal").classes
