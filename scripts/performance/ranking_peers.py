"""Time one peer from a frame of comparisons to scores. `ranking_speed.py` runs this file.

It imports nothing from fastcrowd, so that the peers can live in their own environment.
"""

import json
import sys
import time

import pandas as pd


def fit_evalica(frame):
    import evalica

    winners = frame["winner"].map({"model_a": evalica.Winner.X, "model_b": evalica.Winner.Y})
    return evalica.bradley_terry(frame["model_a"], frame["model_b"], winners).scores


def fit_choix(frame):
    import choix

    is_left = frame["winner"] == "model_a"
    winners = frame["model_a"].where(is_left, frame["model_b"])
    losers = frame["model_b"].where(is_left, frame["model_a"])
    codes, names = pd.factorize(pd.concat([winners, losers]))
    return choix.ilsr_pairwise(len(names), codes.reshape(2, -1).T.tolist(), tol=1e-6)


def fit_arena_rank(frame):
    from arena_rank.models.bradley_terry import BradleyTerry
    from arena_rank.utils.data_utils import PairDataset

    dataset = PairDataset.from_pandas(frame)
    model = BradleyTerry(len(dataset.competitors))
    model.fit(dataset)
    return model.params["ratings"].block_until_ready()


def time_function(function):
    """Return the wall-clock and CPU seconds of one call."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


PEERS = {"evalica": fit_evalica, "choix": fit_choix, "arena-rank": fit_arena_rank}

if __name__ == "__main__":
    fit, frame = PEERS[sys.argv[1]], pd.read_parquet(sys.argv[2])
    fit(frame[:100_000] if frame["model_a"].nunique() < 1000 else frame[:500])  # Imports.
    times = [time_function(lambda: fit(frame))]
    while len(times) < 3 and times[0][0] < 3:
        times.append(time_function(lambda: fit(frame)))
    print(json.dumps(min(times)))
