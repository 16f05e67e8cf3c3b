"""Tables I to IV of the CLUBS poster (Khattak, Salleb-Aouissi and Raja)."""

import numpy as np
import pandas as pd
from study import print_table

import fastcrowd as fc
from fastcrowd.simulation import Simulation
from fastcrowd.simulation.crowds import resolve_crowd

N_GOLD = 20
METHODS = {
    "MV": "majority",
    "D & S": "dawid-skene",
    "EM": "em",
    "BP": fc.BP(worker_prior=(1, 1)),
    "MF": fc.DawidSkene(one_coin=True, estimate="variational", worker_prior=(1, 1)),
    "KOS": fc.KOS(seed=0),
    "CLUBS": "clubs",
}
# The poster does not name its RTE items. These five share 280, and only the first beats chance.
RTE_WORKERS = [1, 5, 7, 8, 9]
TEAMS = (1, 5), (1, 4), (1, 3), (1, 2), (2, 5), (2, 4), (2, 3)


def sample_gold(rows, truth, seed):
    """Return a run in which a random 20 items are gold, and the truth is that of the others."""
    gold = truth.sample(N_GOLD, random_state=seed)
    votes = fc.Votes(rows["item"], rows["worker"], rows["label"], gold=gold)
    return Simulation(votes, truth.drop(gold.index))


def simulate_runs(crowd, n_runs):
    def simulate_run(seed):
        votes, truth = fc.simulate(5_000, 4, 4, graph="regular", crowd=crowd, seed=seed)
        return sample_gold(votes.to_frame(), truth, seed)

    return [simulate_run(seed) for seed in range(n_runs)]


def build_table_i(crowd, runs):
    """Tabulate the generator's abilities and the fitted ones, which are by voted class."""
    fits = [fc.aggregate(run.votes, "clubs").parameters for run in runs]
    logits = [fit["prevalence"].mean + fit["ability"].mean for fit in fits]
    generator = resolve_crowd(crowd)
    columns = {
        "true γ + π": generator.prevalence + np.array(generator.abilities),
        "fitted γ + π": np.mean(logits, axis=0),
        "sd over runs": np.std(logits, axis=0),
    }
    index = pd.MultiIndex.from_product([(1, 2), (1, 2, 3, 4)], names=["class", "worker"])
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index).T


def select_shared_items(votes, truth):
    """Select the rows of the five workers, renamed 1 to 5, on their common items."""
    rows = votes.to_frame().query("worker in @RTE_WORKERS")
    rows = rows[rows.groupby("item")["worker"].transform("nunique") == len(RTE_WORKERS)]
    rows = rows.assign(worker=np.searchsorted(RTE_WORKERS, rows["worker"]) + 1)
    return rows, truth[truth.index.isin(rows["item"])]


def build_table_iii(rows, truth):
    true = rows["item"].map(truth)
    error_percent = 100.0 * (rows["label"] != true)
    by_class = (
        error_percent.groupby([true, rows["worker"]]).mean().unstack().rename("class {}".format)
    )
    return pd.concat([error_percent.groupby(rows["worker"]).mean().to_frame("overall").T, by_class])


def build_table_iv(rows, truth, n_runs):
    def measure_accuracies(first, last):
        team = rows[rows["worker"].between(first, last)]
        runs = [sample_gold(team, truth, seed) for seed in range(n_runs)]
        return fc.compare(runs, METHODS).set_index("method")["accuracy"]

    return pd.DataFrame(
        {f"L{first}-L{last}": measure_accuracies(first, last) for first, last in TEAMS}
    )


def run_experiments(rte, n_runs):
    for name, crowd in {"A": "clubs-a", "B": "clubs-b"}.items():
        runs = simulate_runs(crowd, n_runs)
        print_table(f"Table I, set {name}", build_table_i(crowd, runs))
        print_table(
            f"Table II, set {name}", fc.compare(runs, METHODS).set_index("method").loc[:, :"z"]
        )
    if rte:
        rows, truth = select_shared_items(*rte)
        print_table(f"Table III, percent wrong on {len(truth)} items", build_table_iii(rows, truth))
        print_table("Table IV, accuracy", build_table_iv(rows, truth, n_runs))
