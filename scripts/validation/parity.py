"""Compare `fastcrowd.crowdkit` with crowd-kit 1.4.2 on real votes.

    python -m scripts.validation.parity DIRECTORY [CLASS ...] [--normalize]

DIRECTORY has NAME/votes.csv and NAME/truth.csv for each set.
crowd-kit's slow classes run only on small data sets.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from fastcrowd import crowdkit as adapters
from scripts.crowd_kit import aggregation as peers

MAX_VOTES = {"GLAD": 10_000, "MACE": 10_000, "MMSR": 10_000, "ZeroBasedSkill": 30_000}
# crowd-kit's MACE uses one seed for all restarts, so a single restart is equivalent.
ARGUMENTS = {"MACE": {"n_restarts": 1}, "MMSR": {"n_iter": 200}, "KOS": {"n_iter": 10}}


def read_dataset(directory):
    data = pd.read_csv(directory / "votes.csv").rename(columns={"item": "task"})
    truth = pd.read_csv(directory / "truth.csv", index_col="item")["truth"]
    return data, truth[truth.index.isin(data["task"])]


def normalize_dataset(data, truth):
    """Drop repeated rows, and number workers and labels in order of appearance."""
    data = data.drop_duplicates()
    codes, labels = pd.factorize(data["label"])
    data = data.assign(worker=pd.factorize(data["worker"])[0], label=codes)
    return data, pd.Series(labels.get_indexer(truth), truth.index)


def compare_labels(name, data, truth):
    """Return the agreement on untied items, and each implementation's accuracy."""
    gold_args = ()
    if name == "GoldMajorityVote":
        # crowd-kit raises an error if a worker has no gold item.
        gold_args = (truth.iloc[::2],)
        data = data[data["worker"].isin(data["worker"][data["task"].isin(gold_args[0].index)])]
    adapter, peer = (
        getattr(module, name)(**ARGUMENTS.get(name, {})) for module in (adapters, peers)
    )
    labels = adapter.fit_predict(data, *gold_args)
    peer_labels = peer.fit_predict(data, *gold_args).reindex(labels.index)
    is_untied = np.ones(len(labels), bool)
    if hasattr(adapter, "probas_"):
        sorted_proba = np.sort(adapter.probas_.to_numpy())
        is_untied = sorted_proba[:, -1] - sorted_proba[:, -2] > 1e-9
    return {
        "untied": is_untied.sum(),
        "agreement": (labels == peer_labels)[is_untied].mean(),
        "our accuracy": (labels.reindex(truth.index) == truth).mean(),
        "their accuracy": (peer_labels.reindex(truth.index) == truth).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "classes", nargs="*", default=sorted({*adapters.__all__} - {"BinaryRelevance"})
    )
    parser.add_argument("--normalize", action="store_true", help=normalize_dataset.__doc__)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = {
        path.parent.name: read_dataset(path.parent)
        for path in options.directory.glob("*/truth.csv")
    }
    if options.normalize:
        sets = {key: normalize_dataset(*pair) for key, pair in sets.items()}
    for name in options.classes:
        rows = {}
        for key, (data, truth) in sorted(sets.items()):
            is_small = len(data) <= MAX_VOTES.get(name, np.inf)
            if is_small and (name != "KOS" or data["label"].nunique() == 2):
                try:
                    rows[key] = compare_labels(name, data, truth)
                except (ArithmeticError, KeyError, RuntimeError) as error:
                    print(f"{name} failed on {key}: {error!r}")
        table = pd.DataFrame(rows).T.astype({"untied": int})
        agreement = np.average(table["agreement"], weights=table["untied"])
        minimum = table["agreement"].min()
        print(f"\n{name}: {agreement:.2%} agreement, and {minimum:.2%} on the worst set")
        print(table.round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
