"""Rankings from a million comparisons with text names."""

import numpy as np
import pandas as pd

import fastcrowd as fc


def simulate_arena_log(n_items, n_comparisons):
    """Return the columns model_a, model_b and winner, with names that are not numbered."""
    frame, _ = fc.simulation.simulate_comparisons(n_items, n_comparisons)
    numbers = np.random.default_rng(0).choice(2**40, n_items, replace=False)
    names = pd.array([f"model-{number:x}-chat" for number in numbers], "str")
    return pd.DataFrame(
        {
            "model_a": names.take(frame["left"].to_numpy()),
            "model_b": names.take(frame["right"].to_numpy()),
            "winner": frame["label"].map({"left": "model_a", "right": "model_b"}),
        }
    )


class RankItems:
    params = (200, 20_000)
    param_names = ("n_items",)

    def setup(self, n_items):
        self.frame = simulate_arena_log(n_items, 1_000_000)
        self.with_workers = self.frame.assign(worker=np.arange(len(self.frame)) % 5_000)
        ranking = fc.rank_items(self.with_workers)
        ranking.item_table()
        ranking.worker_table()

    def time_scores(self, n_items):
        fc.rank_items(self.frame)

    def time_item_table(self, n_items):
        fc.rank_items(self.frame).item_table()

    def time_worker_table(self, n_items):
        fc.rank_items(self.with_workers).worker_table()

    def peakmem_item_table(self, n_items):
        fc.rank_items(self.frame).item_table()
