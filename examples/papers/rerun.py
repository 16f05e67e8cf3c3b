"""Rerun the experiments of two papers, print their tables and draw their figures.

- de Alfaro, Polychronopoulos and Shavlovsky (2015), Reliable aggregation of boolean crowdsourced
  tasks.
- Khattak, Salleb-Aouissi and Raja, Accurate crowd-labeling using item response theory (a poster).

    python examples/papers/rerun.py DATA --out figures
"""

import argparse
import warnings
from pathlib import Path

import poster
import real
import synthetic
import wikipedia


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        help="a directory with rte, temp and duchenne, each with votes.csv and truth.csv; "
        "without it, only the simulations run",
    )
    parser.add_argument("--wikipedia", type=Path, help="PAN-WVC-10's annotations.csv")
    parser.add_argument(
        "--out", type=Path, default=Path("figures"), help="the output directory for figures"
    )
    parser.add_argument("--runs", type=int, default=80, help="simulations or samples for a point")
    options = parser.parse_args(arguments)
    if options.runs < 2:
        parser.error("a z-test needs --runs of at least 2")
    try:
        sets = {"wikipedia": wikipedia.read_dataset(options.wikipedia)} if options.wikipedia else {}
        if options.data:
            sets |= {
                name: real.read_dataset(options.data / name) for name in ("rte", "temp", "duchenne")
            }
    except (OSError, ValueError) as error:
        parser.error(str(error))

    options.out.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "KOS is made for")  # Its failures are among the results.
    synthetic.run_experiments(options.runs, options.out)
    real.run_experiments(sets, options.runs, options.out)
    poster.run_experiments(sets.get("rte"), min(options.runs, 20))


if __name__ == "__main__":
    main()
