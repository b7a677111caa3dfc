"""Measures `suggest`'s choice of images against a random one and scikit-activeml's, and draws docs/labelling.png.

    pip install scikit-activeml
    python scripts/compare_labelling.py cars cifar grocery neu paintings --long-tailed neu paintings fashion mnist

Each dataset is NAME.npz with `lda`'s features x and the labels y, as fit_confidence.py keeps them. A quarter of each
class is held out, and the rest is the pile. Every strategy labels it in the same rounds, and sees only the labels that
it has asked for. After each round `lda`'s head learns them, without its random features, which saves most of the time.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import DropQuery, MaxHerding, TypiClust
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from boostcl_jax.heads.discriminant import Discriminant
from boostcl_jax.labelling import herding

HEAD = Discriminant(width=0, taps=7, kernels="blas")
TOKEN = 384  # the last features are the class token, on which every strategy measures distances
BUDGETS = (1, 2, 3, 4, 6, 8)  # labels a class after each round
MOST_CLASSES = 50  # drawn anew for each seed
IMBALANCE = 50  # of the long-tailed pile's largest class over its smallest
UNLABELLED = -1
PEERS = ("MaxHerding", "TypiClust", "DropQuery")

Dataset = tuple[np.ndarray, np.ndarray]
Strategy = Callable[[np.ndarray, np.ndarray, np.ndarray, int, int], Any]
"""From the pile's tokens, its labels so far, the head's doubts, a count and a seed, to the rows to label."""


def suggest(tokens: np.ndarray, labels: np.ndarray, doubts: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Chooses as `boostcl suggest` does."""
    rest = np.flatnonzero(labels == UNLABELLED)
    return rest[herding.choose(tokens[rest], doubts[rest], tokens[labels != UNLABELLED], count)]


def draw(tokens: np.ndarray, labels: np.ndarray, doubts: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Chooses at random."""
    return np.random.RandomState(seed).permutation(np.flatnonzero(labels == UNLABELLED))[:count]


def ask_peer(peer: type) -> Strategy:
    """Returns one of scikit-activeml's strategies at its defaults. DropQuery asks a linear probe, as in its paper."""

    def query(tokens: np.ndarray, labels: np.ndarray, doubts: np.ndarray, count: int, seed: int) -> Any:
        settings = {"missing_label": UNLABELLED, "random_state": seed}
        if peer is MaxHerding:
            return peer(**settings).query(tokens, labels, batch_size=count)
        strategy = peer(cluster_algo_dict={"random_state": seed}, **settings)
        if peer is TypiClust:
            return strategy.query(normalize(tokens), labels, batch_size=count)
        known = [0, 1] if (labels == UNLABELLED).all() else None  # an unfitted probe must be told some classes
        probe = SklearnClassifier(LogisticRegression(C=100), classes=known, **settings)
        return strategy.query(normalize(tokens), labels, probe, batch_size=count)

    return query


STRATEGIES = {"suggest": suggest, "random": draw} | {
    peer.__name__: ask_peer(peer) for peer in (MaxHerding, TypiClust, DropQuery)
}


def load(names: list[str]) -> Dataset:
    """Returns some datasets as one, each with classes of its own."""
    features, labels, classes = [], [], 0
    for name in names:
        with np.load(f"{name}.npz") as arrays:
            features.append(arrays["x"].astype(np.float32))
            labels.append(arrays["y"] + classes)
        classes = labels[-1].max() + 1
    return np.concatenate(features), np.concatenate(labels)


def split(labels: np.ndarray, long_tailed: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the pile and the held-out ones. In a long-tailed pile, class sizes fall geometrically."""
    rng, pile, held = np.random.RandomState(seed), [], []
    classes, largest = rng.permutation(labels.max() + 1)[:MOST_CLASSES], np.bincount(labels).max() * 3 // 4
    for rank, label in enumerate(classes):
        rows = rng.permutation(np.flatnonzero(labels == label))
        kept = round(largest * IMBALANCE ** (-rank / (len(classes) - 1))) if long_tailed else len(rows)
        held += [*rows[: len(rows) // 4]]
        pile += [*rows[len(rows) // 4 :][:kept]]
    return rng.permutation(pile), np.array(held)


def label_in_rounds(strategy: Strategy, pile: Dataset, test: Dataset, seed: int) -> Iterator[dict[str, float]]:
    """Yields each round's held-out accuracy, as a mean over all classes, and the share of the classes found."""
    (features, truth), classes = pile, np.unique(test[1])
    labels, doubts = np.full(len(truth), UNLABELLED), np.ones(len(truth))
    for budget in BUDGETS:
        count = budget * len(classes) - np.count_nonzero(labels != UNLABELLED)
        rows = strategy(features[:, -TOKEN:], labels, doubts, int(count), seed)
        labels[rows] = truth[rows]
        found, numbers = np.unique(labels[labels != UNLABELLED], return_inverse=True)
        state = HEAD.solve(HEAD.summed(features[labels != UNLABELLED], numbers), {})
        if strategy is suggest:
            doubts = herding.measure_doubt(HEAD.discount(state, features, softmax(HEAD.apply(state, features), axis=1)))
        right = found[HEAD.apply(state, test[0]).argmax(axis=1)] == test[1]
        accuracy = np.mean([right[test[1] == label].mean() for label in classes])
        yield {"labels": budget, "accuracy": 100 * accuracy, "classes_found": 100 * len(found) / len(classes)}


def plot(means: pd.DataFrame, file: Path) -> None:
    """Draws `suggest`, the random choice, and whichever peer does best on each dataset."""
    datasets = means.dataset.unique()
    panels = [(name, "accuracy") for name in datasets] + [(datasets[-1], "classes_found")]
    figure = Figure(figsize=(10, 5), layout="constrained")
    grid = figure.subplots(2, -(-len(panels) // 2)).ravel()
    for axes, (name, measure) in zip(grid, panels, strict=False):
        curves = means[means.dataset == name].pivot(index="labels", columns="strategy", values=measure)
        peer = curves[list(PEERS)].mean().idxmax()
        for strategy, style in {"suggest": "C0o-", peer: "C1s--", "random": "k.:"}.items():
            axes.plot(curves[strategy], style, label=strategy, markersize=4)
        axes.set(title=name, xlabel="labels a class", ylabel=f"{measure.replace('_', ' ')} (%)", xticks=BUDGETS)
        axes.legend(frameon=False, loc="lower right")
    for axes in grid[len(panels) :]:
        axes.remove()
    figure.savefig(file, dpi=90)


def main() -> None:
    """Runs every strategy on every pile, and writes the means over the seeds and their plot."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--long-tailed", nargs="+", required=True, help="the datasets that together make that pile")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments, rows = parser.parse_args(), []
    piles = {Path(name).name: [name] for name in arguments.datasets} | {"long-tailed": arguments.long_tailed}
    for name, parts in piles.items():
        features, labels = load(parts)
        for seed in range(arguments.seeds):
            pile, test = ((features[part], labels[part]) for part in split(labels, name == "long-tailed", seed))
            for strategy, choose in STRATEGIES.items():
                rounds = label_in_rounds(choose, pile, test, seed)
                rows += [{"dataset": name, "strategy": strategy, **scores} for scores in rounds]
    means = pd.DataFrame(rows).groupby(["dataset", "strategy", "labels"], sort=False, as_index=False).mean().round(1)
    means.to_csv(arguments.docs / "results" / "labelling.csv", index=False)
    plot(means, arguments.docs / "labelling.png")

    # The labels with which `suggest` reaches what a random choice does with 2, 4 and 8, as a share of those.
    for name, curves in means.pivot(index=["dataset", "labels"], columns="strategy", values="accuracy").groupby(
        level=0
    ):
        curves = curves.droplevel(0)
        needed = np.interp(curves.random[[2, 4, 8]], curves.suggest.cummax(), BUDGETS, right=np.inf)
        print(name, (needed / [2, 4, 8]).round(2), curves.loc[2:].mean().round(1).to_dict())


if __name__ == "__main__":
    main()
