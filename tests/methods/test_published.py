"""Figures on real votes that the papers, or independent runs of their methods, give."""

import pytest

import fastcrowd as fc
from tests.support.data import get_real_data_path, list_suite_datasets, load_real_dataset

pytestmark = pytest.mark.filterwarnings("ignore:KOS is made for")


def evaluate_method(name, method, repeats="merge"):
    votes, truth = load_real_dataset(name, repeats)
    return fc.evaluate(fc.aggregate(votes, method), truth)


@pytest.mark.parametrize(
    ("method", "rte", "temp"),
    [
        ("majority", 0.897, 0.939),
        (fc.Harmonic(iterations=30), 0.929, 0.937),
        (fc.BSP(iterations=30), 0.930, 0.942),
        (fc.KOS(regularised=True, iterations=30), 0.497, 0.510),
        ("em", 0.925, 0.938),
        ("amf", 0.924, 0.938),
        ("bp", 0.925, 0.938),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_average_recall(method, rte, temp):
    actual = [evaluate_method(name, method, "keep").average_recall for name in ("rte", "temp")]
    assert actual == pytest.approx([rte, temp], abs=0.005)


@pytest.mark.parametrize("method", ["harmonic", "bsp"])
@pytest.mark.parametrize("name", ["rte", "sp"])
def test_defaults_beat_majority(method, name):
    assert (
        evaluate_method(name, method).accuracy > evaluate_method(name, "majority").accuracy + 0.01
    )


def test_anaesthesia_class_prior_matches_paper():
    votes = fc.read_votes(get_real_data_path("anaesthesia/votes.csv"), repeats="keep")
    class_prior = fc.aggregate(votes, fc.DawidSkene(smoothing=0)).parameters["class_prior"]
    assert class_prior.round(2).tolist() == [0.40, 0.42, 0.11, 0.07]


def test_dawid_skene_mean_accuracy():
    accuracies = [evaluate_method(name, "dawid-skene").accuracy for name in list_suite_datasets()]
    assert sum(accuracies) / len(accuracies) >= 0.837
