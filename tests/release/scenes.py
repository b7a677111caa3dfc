"""What is done with release 0.2's fixtures, by that release when they were written, and by the tests today.

It all runs in a folder that holds the `backbone` of `synthetic.write_backbone`, and uses documented names only.
"""

from pathlib import Path

import numpy as np

from boostcl_jax import forget, learn, load, train
from tests import synthetic

PROBES = [synthetic.image(number % 7, 500 + number, noise=110) for number in range(14)]
SIZES = {"backbone.name": "backbone", "backbone.image_size": 16, "train.epochs": 2, "train.batch_size": 10}
RUN = SIZES | {"head.width": 24, "head.views": 2, "prompt.blocks": 1, "data.source": "data", "data.num_tasks": 3}


def photos(*labels, count=10):
    return synthetic.write_classes(Path("-".join(map(str, ["photos", count, *labels]))), labels, count, noise=80)


def answers(model):
    return load(model).predict_proba(PROBES)


def learn_on(model):
    learn(model, photos(5, 6))
    return answers(model)


def forget_some(model):
    forget(model, photos(1, 3, count=4))
    return answers(model)


def finish(workdir, callback=None):
    synthetic.write_benchmark(Path("data"), noise=80)
    train("folder:boostcl", workdir, overrides=RUN, callback=callback)
    return answers(workdir)


def samples(first, seed=0):
    features, labels = synthetic.blobs(60, 3, spread=2, seed=seed, first=first)
    return features, np.array(list("abcdef"))[labels]


def estimator_answers(estimator):
    """Its probabilities as it is, after it has learned on, and after it has forgotten some, if it can."""
    probes = samples(1, seed=1)[0][:12]
    found = {"stored": estimator.predict_proba(probes)}
    found["learned on"] = estimator.partial_fit(*samples(3)).predict_proba(probes)
    if hasattr(estimator, "forget"):
        found["forgot"] = estimator.forget(*(part[:9] for part in samples(0))).predict_proba(probes)
    return found
