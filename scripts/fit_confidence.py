"""Fits the constants of heads/discriminant/confidence.py, and measures the confidence that today's constants give.

    python scripts/fit_confidence.py fit cars grocery cifar --overlap cifar=cars,grocery
    python scripts/fit_confidence.py measure cars grocery cifar --overlap cifar=cars,grocery --seed 1

Each dataset is a class folder of training images. Its features are kept beside it as NAME.npz, with the arrays x and y.
An episode learns some images of some classes. Other images of those classes are *known*, the dataset's other classes
are *near*, and the other datasets are *foreign*.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from sklearn.covariance import OAS
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.preprocessing import normalize

from boostcl_jax import BoostedRidgeClassifier, DiscriminantClassifier, config, methods
from boostcl_jax.heads.discriminant import Discriminant, confidence, familiarity
from boostcl_jax.runtime.context import Context
from boostcl_jax.sources.folders import read_class_folder

TOKEN = 384  # the last features of `lda` are the class token, which is all that an estimator gets here
LDA = Discriminant(width=1900, taps=7)
SURE = 0.6  # the confidence that a foreign image must stay below
KNOWN, NEAR, FOREIGN = 1000, 200, 200  # the images of an episode, at the most
FITTED_ROWS = 250  # of the known ones; the others would only slow the fit
BIAS_WEIGHT = 100  # of the squared gap between the mean confidence and the accuracy, against the log loss
SPREAD_WEIGHT = 1200  # of the squared covariance of that gap and the confidence
NEAR_WEIGHT = 2
FOREIGN_WEIGHT = 9

Dataset = tuple[np.ndarray, np.ndarray]


class Episode(NamedTuple):
    """What is learned, and what is asked: the known images, then the near ones, then the foreign ones."""

    dataset: str
    features: np.ndarray
    labels: np.ndarray
    asked: np.ndarray
    truth: np.ndarray  # -1 for a near image, and -2 for a foreign one


def read_dataset(path: Path) -> Dataset:
    """Returns a class folder's features and labels."""
    if not path.with_suffix(".npz").exists():
        _, images = read_class_folder(path)
        encoder, rows = methods.build(config.defaults("lda")).main.encoder, np.arange(len(images))
        np.savez(path.with_suffix(".npz"), x=encoder(None, images.images, rows, 0 * rows, Context()), y=images.labels)
    with np.load(path.with_suffix(".npz")) as stored:
        return stored["x"].astype(np.float32), stored["y"]


def draw_episodes(arguments: argparse.Namespace, fewest: int) -> Iterator[Episode]:
    """Yields episodes of 3 classes or more with `fewest` images or more. A third have classes of uneven sizes."""
    datasets = {path.stem: read_dataset(path) for path in arguments.datasets}
    overlaps = dict(entry.split("=") for entry in arguments.overlap)
    rng = np.random.default_rng(arguments.seed)
    for name, (x, y) in [*datasets.items()] * arguments.draws:
        others = [
            data[0] for other, data in datasets.items() if other not in [name, *overlaps.get(name, "").split(",")]
        ]
        others = [other[:, -x.shape[1] :] for other in others if other.shape[1] >= x.shape[1]]
        foreign = np.vstack([rng.choice(other, FOREIGN // len(others)) for other in others])
        total, most = y.max() + 1, 0.75 * np.median(np.bincount(y))
        # As many episodes have a small share of the classes as a large one.
        share = rng.uniform(0.3, 0.9) if rng.random() < 0.5 else np.exp(rng.uniform(np.log(1 / total), np.log(0.5)))
        classes = rng.permutation(total)[: max(int(share * total), 3)]
        sizes = np.exp(rng.uniform(np.log(fewest), np.log(most), rng.choice([1, 1, 1, 1, 5, len(classes)])))
        if len(sizes) == 5:
            sizes = np.where(np.arange(len(classes)) <= rng.uniform(0, len(classes) / 2), sizes.max(), sizes.min())
        learned, known = [], []
        for label, size in zip(classes, np.resize(sizes.round().astype(int), len(classes)), strict=True):
            rows = rng.permutation(np.flatnonzero(y == label))
            size = min(size, len(rows) - 3)
            learned += [*rows[:size]]
            known += [*rows[size:][: min(KNOWN // len(classes), int(np.median(np.bincount(y))) - int(sizes.max()))]]
        near = rng.permutation(np.flatnonzero(~np.isin(y, classes)))[:NEAR]
        shuffled, numbers = rng.permutation(known), np.full(total, -1)
        numbers[classes] = np.arange(len(classes))
        asked = np.vstack([x[shuffled], x[near], foreign])
        truth = np.concatenate([numbers[y[shuffled]], np.full(len(near), -1), np.full(len(foreign), -2)])
        yield Episode(name, x[learned], numbers[y[learned]], asked, truth)


class Solved:
    """An episode under a discriminant, as far as the constants play no part."""

    def __init__(self, episode: Episode, head: Discriminant, dim: int) -> None:
        rows = np.append(np.flatnonzero(episode.truth >= 0)[:FITTED_ROWS], np.flatnonzero(episode.truth < 0)[::4])
        found = head.find_directions(head.summed(episode.features[:, -dim:], episode.labels))
        weights = (found.directions / found.lengths).astype(np.float32)
        centred = np.vstack([z for _, z in head.expand(episode.asked[rows, -dim:])]) - found.centre.astype(np.float32)
        self.expected, self.scores, self.truth = confidence.expect(found), centred @ weights, episode.truth[rows]
        described = familiarity.describe(found, self.expected, weights, head._kernels)
        self.ratios = familiarity.compare(described, centred, weights)
        self.right = (self.scores.argmax(axis=1) == self.truth)[self.truth >= 0]

    def loss(self, constants: confidence.Constants) -> float:
        """Returns the log loss on known images, plus penalties for bias and for unknown ones that look sure."""
        closed = softmax(confidence.calibrate(self.expected, constants)(self.scores).astype(float), axis=1)
        sure = familiarity.discount(closed, *self.ratios, constants).max(axis=1).clip(1e-4, 1 - 1e-5)
        known, near, foreign = sure[self.truth >= 0], sure[self.truth == -1], sure[self.truth == -2]
        bias = known.mean() - self.right.mean()
        if bias < 0 and self.expected.counts.min() < 5:  # with so few images, caution costs less
            bias /= 3
        misranked = expit(2 * (logit(near)[:, None] - logit(known[:50]))).mean()
        accepted = expit(3 * (logit(foreign) - logit(SURE - 0.05))).mean()
        log_loss = -np.log(np.where(self.right, known, 1 - known)).mean()
        spread = np.mean((known - self.right) * (known - known.mean()))
        calibration = log_loss + BIAS_WEIGHT * bias**2 + SPREAD_WEIGHT * spread**2
        return calibration + NEAR_WEIGHT * misranked + FOREIGN_WEIGHT * accepted


def fit(arguments: argparse.Namespace) -> None:
    """Prints the constants of the least loss, under `lda`'s head and the estimator's in turn."""
    solved = []
    for number, episode in enumerate(draw_episodes(arguments, fewest=2)):
        dim = episode.features.shape[1] if number % 5 == 0 else TOKEN
        solved.append(Solved(episode, Discriminant() if dim == TOKEN else LDA, dim))

    def loss(values: np.ndarray) -> float:
        return float(np.mean([one.loss(confidence.Constants(*values.tolist())) for one in solved]))

    best = minimize(loss, confidence.FITTED, method="BFGS", options={"eps": 1e-3, "maxiter": 30})
    print(
        f"Loss {loss(np.array(confidence.FITTED)):.4f} to {best.fun:.4f}:",
        confidence.Constants(*best.x.round(2).tolist()),
    )


def answer(episode: Episode) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each head's name, its probabilities, and those that it would give if it knew of no unknown image."""
    state = LDA.solve(LDA.summed(episode.features, episode.labels), {})
    closed = softmax(LDA.apply(state, episode.asked).astype(float), axis=1)
    yield "lda", LDA.discount(state, episode.asked, closed), closed
    for estimator in (DiscriminantClassifier(), BoostedRidgeClassifier(1, 5000, balance=True)):
        estimator.fit(episode.features[:, -TOKEN:], episode.labels)
        closed = softmax(estimator._logits(estimator.decision_function(episode.asked[:, -TOKEN:])), axis=1)
        yield type(estimator).__name__, estimator.predict_proba(episode.asked[:, -TOKEN:]), closed


def rank_by_peers(episode: Episode) -> dict[str, np.ndarray]:
    """Returns how familiar Mahalanobis++ and the nearest neighbour find each image, by the normalised class token."""
    learned, asked = normalize(episode.features[:, -TOKEN:]), normalize(episode.asked[:, -TOKEN:])
    means = pd.DataFrame(learned).groupby(episode.labels).mean().to_numpy()
    whitening = np.linalg.cholesky(OAS().fit(learned - means[episode.labels]).precision_.astype(float))
    distances = pairwise_distances(asked @ whitening, means @ whitening)
    return {"Mahalanobis++": -distances.min(axis=1), "neighbour": (asked @ learned.T).max(axis=1)}


def measure(arguments: argparse.Namespace) -> None:
    """Prints each head's means over the episodes, and those of each dataset."""
    rows = []
    for episode in draw_episodes(arguments, fewest=5):
        known, own = episode.truth >= 0, episode.truth >= -1
        peers = rank_by_peers(episode)
        for head, probabilities, closed in answer(episode):
            sure, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == episode.truth
            gaps = np.bincount(np.minimum(15 * sure[known], 14).astype(int), (sure - right)[known])
            rankings = {"ours": sure, "softmax": closed.max(axis=1)} | peers
            rows.append(
                {"head": head, "dataset": episode.dataset, "ECE": np.abs(gaps).sum() / known.sum()}
                | {"bias": gaps.sum() / known.sum(), "foreign caught": np.mean(sure[~own] < SURE)}
                | {"known lost": np.mean(closed.max(axis=1)[known] >= SURE) - np.mean(sure[known] >= SURE)}
                | {f"AUROC, {name}": roc_auc_score(known[own], values[own]) for name, values in rankings.items()}
            )
    for keys in (["head", "dataset"], ["head"]):
        print(pd.DataFrame(rows).groupby(keys).mean(numeric_only=True).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["fit", "measure"])
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument(
        "--overlap", nargs="*", default=[], help="NAME=OTHER,...: those that hold some of NAME's classes"
    )
    parser.add_argument("--draws", type=int, default=5, help="the episodes of each dataset")
    parser.add_argument("--seed", type=int, default=0)
    parsed = parser.parse_args()
    {"fit": fit, "measure": measure}[parsed.action](parsed)
