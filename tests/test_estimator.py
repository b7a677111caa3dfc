import datetime
import enum
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from boostcl_jax import BoostedRidgeClassifier, DiscriminantClassifier, NumericalError, UserError, defaults
from boostcl_jax.estimator import pickles
from boostcl_jax.evaluation import metrics
from tests.synthetic import blobs

Colour, Level = enum.Enum("Colour", "red green blue grey"), enum.IntEnum("Level", "a b c d")


def small(**settings):
    return BoostedRidgeClassifier(**{"views": 3, "width": 50, **settings})


def order_free(**settings):
    return DiscriminantClassifier(**{"width": 50, **settings})


@pytest.fixture(params=[small, order_free])
def either(request):
    return request.param


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@parametrize_with_checks([small(), small(combine="vote"), order_free()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def assert_labels_come_back(head, names):
    """`names` gives the labels for some class numbers."""
    for first in (0, 2):
        features, labels = blobs(40, 2, spread=0.2, first=first)
        head.partial_fit(features, names(labels))
    features, labels = blobs(20, 4, spread=0.2, seed=1)
    for scores in (head.decision_function(features), head.predict_proba(features)):
        assert head.classes_[scores.argmax(axis=1)].tolist() == head.predict(features).tolist()
    assert head.score(features, names(labels)) == 1
    return head.predict(features), names(labels)


@pytest.mark.parametrize(
    "names",
    [
        [9, 5, 7, 1],
        ["z", "b", "a long name", "007"],
        [b"z", b"b", b"c\0", b"c"],
        [2**63, 2**63 + 1, -1, 2**70],
        [3, "3", 1, "cat"],
        [(2, 1), (1, 2), (0, 0), (0, 1)],
        list(Colour),
        list(Level),
        [datetime.date(2020, 1, day) for day in (4, 3, 2, 1)],
    ],
    ids=lambda names: repr(names[1]),
)
def test_listed_labels_of_any_type_come_back_as_they_went_in(either, names):
    found, given = assert_labels_come_back(either(), lambda labels: [names[label] for label in labels])
    assert [(label, type(label)) for label in found.tolist()] == [(label, type(label)) for label in given]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64", "float16", "U3", "S3", "datetime64[ns]", "object"])
def test_an_array_of_labels_keeps_its_dtype(either, dtype):
    found, given = assert_labels_come_back(either(), np.array([9, 5, 7, 1]).astype(dtype).__getitem__)
    np.testing.assert_array_equal(found, given, strict=True)


@pytest.mark.parametrize(("names", "dtype"), [("wxyz", "str"), ("wxyz", "category"), ([9, 5, 7, 1], "Int64")])
def test_a_series_of_labels_comes_back_as_its_values(either, pandas, names, dtype):
    found, given = assert_labels_come_back(either(), lambda rows: pandas.Series(list(names), dtype=dtype).iloc[rows])
    assert [(label, type(label)) for label in found.tolist()] == [(label, type(names[0])) for label in given.tolist()]


def test_features_in_any_usual_form_give_the_same_answers(either, pandas):
    features, labels = blobs(40, 3)
    half = features.astype(np.float16)
    frozen = half.astype(np.float32)
    frozen.flags.writeable = False
    expected = either().fit(frozen.copy(), labels).predict_proba(frozen.copy())
    for form in (half, frozen, half.tolist(), np.asfortranarray(frozen), pandas.DataFrame(half).add_prefix("x")):
        np.testing.assert_allclose(either().fit(form, labels).predict_proba(form), expected, atol=1e-4)


def test_announced_classes_get_a_column_and_are_not_predicted(either):
    features, labels = blobs(40, 2, first=1)
    head = either().partial_fit(features, labels, classes=[0, 1, 2, 3])
    assert head.classes_.tolist() == [0, 1, 2, 3]
    assert not head.predict_proba(-features)[:, [0, 3]].any()
    assert set(head.decision_function(-features).argmax(axis=1)) == {1, 2}


def test_a_failed_task_names_its_cause_and_changes_nothing(either, pandas):
    head, (features, labels) = either().fit(*blobs(40, 2)), blobs(40, 2, first=2)
    untouched = pickle.dumps(head)
    for x, y, message in [
        (features[:, :5], labels, "5 features, but .* expecting 12"),
        (np.where(features > 2, np.nan, features), labels, "X contains NaN"),
        (features, labels[1:], "inconsistent numbers"),
        (features, labels.astype(str), "of type int, such as 1, but '2' is of type str"),
        (features, labels.astype(float), "is of type float"),
        (features, labels > 2, "is of type bool"),
        (features, labels / 7, "continuous"),
        (features, [*labels[:-1], np.nan], "row 39 is missing"),
        (features, [None, *labels[1:].tolist()], "row 0 is missing"),
        (features, pandas.Series([pandas.NA] * 40, dtype="string"), "row 0 is missing"),
    ]:
        with pytest.raises(UserError, match=message):
            head.partial_fit(x, y)
    with pytest.raises(NumericalError):
        head.partial_fit(features * 1e25, labels)
    with pytest.raises(UserError, match="NaN"):
        head.fit(features[:, :5] * np.nan, labels)
    assert pickle.dumps(head) == untouched


def test_numpys_scalars_and_strings_are_labels_like_pythons():
    features = np.eye(2)
    for labels in (["a", np.float64("nan")], [np.str_("a"), float("nan")]):
        with pytest.raises(UserError, match="row 1 is missing"):
            order_free().fit(features, labels)
    with pytest.raises(UserError, match="dict"):
        order_free().fit(features, {"x": 0, "y": 1})
    for labels in ([np.int64(1), "a"], np.array(["a", "b"], np.dtypes.StringDType())):
        assert order_free().fit(features, labels).classes_.tolist() == list(labels)


def test_features_that_are_no_numbers_are_refused(pandas):
    head = order_free().fit(np.eye(2), [0, 1])
    for call in (head.predict, lambda features: head.fit(features, [0, 1])):
        with pytest.raises(UserError, match="without missing values"):
            call(pandas.DataFrame([[1.0, pandas.NA], [0.0, 1.0]]))


def test_a_missing_name_among_text_labels_is_not_the_class_nan(either):
    with pytest.raises(UserError, match="row 1 is missing"):
        either().fit(blobs(3, 2)[0], ["cat", float("nan"), "dog"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"views": 0}, "views"), ({"ridge": -1}, "ridge"), ({"combine": "x"}, "sum, vote"), ({"width": 10**6}, "memory")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        small(**settings).fit(*blobs(20, 2))


@pytest.mark.parametrize("name", ["width", "shrinkage", "kernels"])
def test_the_discriminants_bad_settings_are_named(name):
    with pytest.raises(UserError, match=name):
        order_free(**{name: -1}).fit(*blobs(20, 2))


def test_the_width_cannot_change_between_tasks(either):
    with pytest.raises(UserError, match="width cannot change"):
        either().fit(*blobs(20, 2)).set_params(width=60).partial_fit(*blobs(20, 2))


def test_a_pickle_names_only_the_estimator_and_numpy(either):
    named, (features, labels) = set(), blobs(40, 2)

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(name if module.startswith("boostcl_jax") else module.partition(".")[0])
            return super().find_class(module, name)

    head = either().fit(features, labels)
    opened = Watching(io.BytesIO(pickle.dumps(head))).load()
    assert named == {type(head).__name__, "numpy"}
    more = blobs(40, 2, first=2)
    answers = [one.partial_fit(*more).predict_proba(features) for one in (opened, head)]
    np.testing.assert_array_equal(*answers)


def test_a_pickle_of_a_later_release_is_refused(either, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(pickles, "VERSION", pickles.VERSION + 1)
        pickled = pickle.dumps(either().fit(*blobs(40, 2)))
    with pytest.raises(UserError, match="later release"):
        pickle.loads(pickled)


def test_an_estimator_of_release_0_1_learns_on_from_its_sums():
    head = pickle.loads((Path(__file__).parent / "fixtures" / "release-0.1" / "estimator.pickle").read_bytes())
    before = head.ridge_
    assert head.get_params()["procedure"] == "sums"
    assert head.partial_fit(blobs(1, 1)[0], ["a"]).ridge_ != before  # the paper's would keep it for so small a task


@given(st.lists(st.sampled_from(["ours", "theirs", "mistake"]), min_size=30, max_size=30))
def test_merging_and_forgetting_give_the_classifier_of_the_remaining_samples(fates):
    (features, labels), fates = blobs(33, 11), np.array(["ours", "theirs", "mistake", *fates])
    names, kept = np.array(list("kjihgfedcba"))[labels], fates != "mistake"
    ours, theirs = (order_free().fit(features[rows], names[rows]) for rows in (fates != "theirs", fates == "theirs"))
    untouched, expected = pickle.dumps(theirs), order_free().fit(features[kept], names[kept])
    assert ours.merge(theirs).forget(features[~kept], names[~kept]) is ours
    assert ours.classes_.tolist() == expected.classes_.tolist()
    np.testing.assert_allclose(ours.predict_proba(features), expected.predict_proba(features), atol=1e-3)
    assert pickle.dumps(theirs) == untouched


def test_an_empty_classifier_takes_over_another_and_forgets_its_way_back():
    features, labels = blobs(20, 2)
    other = order_free().fit(features, labels)
    head = order_free().merge(other)
    np.testing.assert_array_equal(head.predict_proba(features), other.predict_proba(features))
    with pytest.raises(NotFittedError):
        head.forget(features, labels).predict(features)
    assert other.score(features, labels) > 0.9


def test_impossible_corrections_are_refused_by_name_and_change_nothing():
    features, labels = blobs(20, 2)
    head = order_free().fit(features, labels)
    untouched = dict(vars(head))
    for correct, message in [
        (lambda: head.forget(features[:1], [7]), "class 7"),
        (lambda: head.forget(features, 0 * labels), "holds 10 samples, so 20"),
        (lambda: head.forget(features, 1 - labels), "not the 10 samples"),
        (lambda: head.forget(100 * features[:2], labels[:2]), "not among those"),
        (lambda: head.merge(order_free(width=40).fit(features, labels)), r"width \(50 and 40\)"),
        (lambda: head.merge(order_free(random_state=1).fit(features, labels)), "random_state"),
        (lambda: head.merge(order_free().fit(features[:, :5], labels)), "number of features"),
        (lambda: head.merge(order_free().fit(features, labels.astype(str))), "of type str"),
        (lambda: head.merge(small()), "not a BoostedRidgeClassifier"),
    ]:
        with pytest.raises(UserError, match=message):
            correct()
    assert all(vars(head)[name] is value for name, value in untouched.items())


@pytest.fixture(scope="module")
def cifar(shared):
    with np.load(shared("cifar100-features.npz")) as stored:
        rank = np.argsort(np.random.RandomState(1993).permutation(100))
        return stored["train_x"], rank[stored["train_y"]], stored["test_x"], rank[stored["test_y"]]


def calibrated_accuracy(head, cifar, tasks):
    """The test accuracy after learning the first tasks of ten classes. The head must be calibrated too."""
    features, labels, test_features, test_labels = cifar
    for task in range(tasks):
        head.partial_fit(features[labels // 10 == task], labels[labels // 10 == task])
    seen = test_labels // 10 < tasks
    probabilities = head.predict_proba(test_features[seen])
    right = probabilities.argmax(axis=1) == test_labels[seen]
    assert metrics.calibration_error(probabilities.max(axis=1), right) <= 0.05
    return right.mean()


@pytest.mark.parametrize(("views", "least"), [(1, 0.695), pytest.param(15, 0.719, marks=pytest.mark.slow)])
def test_head_benchmark(cifar, views, least):
    assert calibrated_accuracy(BoostedRidgeClassifier(views, width=2000), cifar, tasks=10) >= least


def test_boosted_views_beat_as_many_plain_ones_which_beat_one(cifar):
    accuracies = [
        calibrated_accuracy(BoostedRidgeClassifier(views, width=300, shrinkage=shrinkage), cifar, tasks=4)
        for views, shrinkage in [(1, 0), (10, 0), (10, 0.1)]
    ]
    assert np.diff(accuracies).min() > 0.005


@pytest.mark.parametrize(
    ("large", "width", "ignored"),
    [(27, 1000, 0.1), pytest.param(90, defaults.IN_USE_HEAD.width, 0.05, marks=pytest.mark.slow)],
)
def test_small_classes_survive_beside_large_ones_only_when_balanced(cifar, large, width, ignored):
    features, labels, test_features, test_labels = cifar
    small_classes = range(large, large + large // 9)
    few = np.concatenate([np.flatnonzero(labels == label)[:10] for label in small_classes])
    found = {}
    for balance in (False, True):
        head = BoostedRidgeClassifier(1, width, balance=balance).fit(features[labels < large], labels[labels < large])
        right = head.partial_fit(features[few], labels[few]).predict(test_features) == test_labels
        found[balance] = right[test_labels < large].mean(), right[np.isin(test_labels, small_classes)].mean()
    assert found[False][1] < ignored < 0.4 < found[True][1]
    assert found[True][0] > found[False][0] - 0.015


def places(labels):
    """Each sample's place in its class. The file has the classes one after another, and 500 of each."""
    return np.arange(len(labels)) % 500


@pytest.mark.parametrize(
    ("counts", "least"),
    [
        (np.full(100, 20), 0.575),
        pytest.param(np.round(np.geomspace(500, 5, 100)), 0.585, marks=pytest.mark.slow),
        pytest.param(np.full(100, 500), 0.705, marks=pytest.mark.slow),
    ],
    ids=["20", "long tail", "500"],
)
def test_the_discriminant_on_the_head_benchmark(cifar, counts, least):
    features, labels, *test = cifar
    rows = places(labels) < counts[labels]
    assert calibrated_accuracy(DiscriminantClassifier(), (features[rows], labels[rows], *test), tasks=10) >= least


def test_the_discriminants_confidence_allows_for_small_classes_beside_large_ones(cifar):
    features, labels, test_features, test_labels = cifar
    rows, seen = (labels < 2) | (labels < 20) & (places(labels) < 2), test_labels < 20
    probabilities = DiscriminantClassifier().fit(features[rows], labels[rows]).predict_proba(test_features[seen])
    right = probabilities.argmax(axis=1) == test_labels[seen]
    assert metrics.calibration_error(probabilities.max(axis=1), right) <= 0.2  # twice that without the allowance


@pytest.mark.parametrize(
    "head", [DiscriminantClassifier(300), BoostedRidgeClassifier(1, 500, balance=True)], ids=["lda", "ridge"]
)
def test_one_image_classes_cost_the_old_ones_at_most_a_point(cifar, head):
    features, labels, test_features, test_labels = cifar
    old, new = (labels < 90) & (places(labels) < 100), (labels >= 90) & (places(labels) == 0)
    test = test_features[test_labels < 90], test_labels[test_labels < 90]
    before = head.fit(features[old], labels[old]).score(*test)
    assert head.partial_fit(features[new], labels[new]).score(*test) >= before - 0.01
    assert head.score(test_features[test_labels >= 90], test_labels[test_labels >= 90]) > 0.1


@pytest.mark.parametrize(
    ("classes", "images", "size", "settings"),
    [
        (20, 20, 40, {"views": 1, "width": 400}),
        (30, 200, 200, {"views": 6, "width": 100}),
        (10, 15, 1, {"views": 3, "width": 100, "combine": "vote", "balance": True}),
    ],
)
def test_small_calls_of_the_ridge_head_end_within_two_points_of_one_call(cifar, classes, images, size, settings):
    features, labels, test_features, test_labels = cifar
    rows = np.flatnonzero((labels < classes) & (places(labels) < images))
    whole, parts = BoostedRidgeClassifier(**settings), BoostedRidgeClassifier(**settings)
    for part in np.split(rows, len(rows) // size):
        parts.partial_fit(features[part], labels[part])
    test = test_features[test_labels < classes], test_labels[test_labels < classes]
    assert parts.score(*test) == pytest.approx(whole.fit(features[rows], labels[rows]).score(*test), abs=0.02)
