import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd.simulation import simulate_comparisons


def test_guessers_are_flagged_and_others_are_not():
    frame, _ = simulate_comparisons(100, 50_000, 500, guesser_proportion=0.2)
    table = fc.rank_items(frame).worker_table()
    guessers, others = table[:100], table[100:]
    assert (guessers["flag"] == "guessing").mean() >= 0.9
    assert (others["flag"] != "").mean() <= 0.01
    assert guessers["reliability"].mean() < 0.3 and others["reliability"].mean() > 1
    assert table["comparison_count"].tolist() == np.bincount(frame["worker"]).tolist()


def test_one_sided_and_reversed_workers_are_flagged_and_predicted():
    frame, truth = simulate_comparisons(30, 4_000, 20, tie_strength=0.2)
    frame.loc[frame["worker"] == 0, "label"] = "right"
    reversed_labels = frame["label"].map({"left": "right", "right": "left", "tie": "tie"})
    frame.loc[frame["worker"] == 1, "label"] = reversed_labels
    ranking = fc.rank_items(frame)
    assert (
        ranking.worker_table()["flag"].tolist() == ["always one side", "mostly wrong"] + [""] * 18
    )

    pairs = {"left": [truth.idxmax()] * 4, "right": [truth.idxmin()] * 4}
    proba = ranking.predict_proba(pairs | {"worker": [0, 1, 2, 99]})
    assert proba.idxmax(axis=1).tolist() == ["right", "right", "left", "left"]
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    np.testing.assert_allclose(proba.iloc[3], ranking.predict_proba(pairs).iloc[0])


def test_a_worker_is_not_credited_with_agreement_with_its_own_votes():
    frame, _ = simulate_comparisons(1_000, 8_000, 10, guesser_proportion=1)
    assert abs(fc.rank_items(frame).worker_table()["reliability"].mean()) < 0.2


def test_worker_table_requires_workers():
    frame, _ = simulate_comparisons(5, 100)
    with pytest.raises(ValueError, match="no worker column"):
        fc.rank_items(frame, worker=False).worker_table()
