"""Jobs with known faults, for the tests of the analyses."""

import numpy as np

import fastcrowd as fc


def simulate_with_random_workers(seed, n_items=1500, n_workers=100, graph="regular", **options):
    """Seven votes per item. A fifth of the workers are random, and the rest 75 to 95% accurate."""
    accuracy = np.random.default_rng(seed).uniform(0.75, 0.95, n_workers)
    accuracy[::5] = 1 / options.get("n_classes", 2)
    job = fc.simulate(n_items, n_workers, 7, graph=graph, crowd=accuracy, seed=seed, **options)
    return job.votes, accuracy


def add_label_noise(truth, accuracy, rng, n_classes=2):
    is_error = rng.random(len(truth)) > accuracy
    return (truth + is_error * rng.integers(1, n_classes, len(truth))) % n_classes


def build_panel(columns, **options):
    """Votes from each worker's labels for items 0, 1, ..., where None is no vote."""
    rows = [(i, worker, x) for worker, labels in columns.items() for i, x in enumerate(labels)]
    return fc.Votes(*zip(*rows, strict=True), **options)


def simulate_copies_and_judges(seed, n_items=500, n_copies=3, n_classes=2, n_judges=2):
    """Near-copies that are 70% accurate, and independent judges that are 88% accurate."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)
    source = add_label_noise(truth, 0.72, rng, n_classes)
    columns = {f"copy{n}": add_label_noise(source, 0.96, rng, n_classes) for n in range(n_copies)}
    columns |= {f"judge{n}": add_label_noise(truth, 0.88, rng, n_classes) for n in range(n_judges)}
    return build_panel(columns)


def simulate_correlated_workers(seed, n_items=1000, n_workers=5, source_accuracy=0.72, expert=None):
    """Return votes of workers who copy one source with probability 0.9, and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=n_items)
    source = add_label_noise(truth, source_accuracy, rng)
    columns = {f"novice{n}": add_label_noise(source, 0.9, rng) for n in range(n_workers)}
    return build_panel(
        columns | ({"expert": add_label_noise(truth, expert, rng)} if expert else {})
    ), truth


def simulate_multilabel_votes(seed=0, n_items=150):
    """Three options, five accurate workers, one random worker, and a copy of that one."""
    rng = np.random.default_rng(seed)
    truth, options = rng.random((n_items, 3)) < 0.4, np.array(["a", "b", "c"])
    accuracies = {f"w{n}": 0.9 for n in range(5)} | {"guesser": 0.5}
    columns = {
        worker: [
            tuple(options[row].tolist()) for row in truth ^ (rng.random(truth.shape) > accuracy)
        ]
        for worker, accuracy in accuracies.items()
    }
    return build_panel(columns | {"twin": columns["guesser"]})
