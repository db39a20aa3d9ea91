"""`SieveClassifier`, as scikit-learn and a data scientist use it."""

import pickle  # noqa: TID251 (the test's own estimator goes there and back)
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from labelsieve import LabelsieveError, Predictor, SieveClassifier
from tests.support.tickets import tickets

# The check of the array API runs only under an environment variable, and would count as skipped.
CHECKS = [
    check for _, check in estimator_checks_generator(SieveClassifier()) if "array_api" not in repr(check)
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.func.__name__)
def test_scikit_learns_own_checks(check):
    check(SieveClassifier())


def blobs(rows=200):
    return make_blobs(rows, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)


def test_it_finds_the_wrong_labels_and_the_careless_labeller():
    X, truth = blobs(300)
    who = np.arange(300) % 2 + 7
    wrong = (who == 8) & (np.random.default_rng(0).random(300) < 0.4)
    model = SieveClassifier().fit(X, np.where(wrong, (truth + 1) % 3, truth), labeller=who)
    assert roc_auc_score(wrong, model.suspicion_) > 0.99
    assert np.mean(model.labels_ == truth) > 0.98
    assert model.reliability_ == pytest.approx({7: 1, 8: 1 - wrong.sum() / 150}, abs=0.05)


def test_a_trusted_label_stands_and_a_missing_one_is_filled_in():
    X, truth = blobs()
    labels = pd.Series(truth, dtype="Int64")
    labels[[0, 1]], labels[2] = (truth[:2] + 1) % 3, None
    model = SieveClassifier().fit(X, labels, trusted=np.arange(200) == 0)
    assert model.labels_[:3].tolist() == [labels[0], truth[1], truth[2]]
    assert (model.suspicion_[0], model.suspicion_[2]) == (0, 0)
    assert np.flatnonzero(model.suspicion_ > 0.5).tolist() == [1]
    assert model.predict(X).dtype.kind == "i"


def test_equal_rows_from_several_labellers_are_one_event():
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(60, 2)), rng.integers(2, size=60)
    labels = np.concatenate([truth, truth, rng.integers(2, size=60)])
    model = SieveClassifier().fit(np.tile(X, (3, 1)), labels, labeller=np.repeat(["a", "b", "guesser"], 60))
    assert model.labels_.tolist() == np.tile(truth, 3).tolist()
    assert model.reliability_["guesser"] < 0.7 < 0.9 < model.reliability_["a"]


@pytest.mark.parametrize(
    "classes",
    [[False, True], [-1, 1], [1.0, 2.0], ["A", "a"], ["01", "1"], [date(2024, 1, 1), date(2024, 1, 2)]],
)
def test_labels_come_back_in_their_own_type(classes):
    found = (
        SieveClassifier()
        .fit([[n] for n in (0, 1, 2, 10, 11, 12)], np.repeat(classes, 3))
        .predict([[1], [11]])
    )
    assert [(label, type(label)) for label in found.tolist()] == [(each, type(each)) for each in classes]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list, iter])
def test_a_mixed_frame_is_read_column_by_column(library):
    rows, teams = tickets(160)
    model = SieveClassifier().fit(library(rows[:120]), teams[:120])
    assert model.score(library(rows[120:]), teams[120:]) > 0.9
    backwards = [dict(reversed(row.items())) for row in rows[120:]]
    assert np.array_equal(model.predict_proba(library(backwards)), model.predict_proba(rows[120:]))


@pytest.mark.parametrize("library", [list, np.array, pd.Series, pl.Series])
def test_texts_alone(library):
    texts = ["charged twice", "refund my charge", "wrong charge", "app crashes", "it crashes", "crash again"]
    model = SieveClassifier().fit(library(texts), ["billing"] * 3 + ["bug"] * 3)
    assert model.predict(library(["a charge", "crashes"])).tolist() == ["billing", "bug"]


def test_it_works_in_a_pipeline_and_in_cross_validation():
    X, truth = blobs(90)
    pipeline = make_pipeline(StandardScaler(), SieveClassifier())
    scores = cross_val_score(pipeline, X, truth, cv=3, params={"sieveclassifier__labeller": truth * 0})
    assert scores.min() > 0.9
    words = [["abc"[label]] for label in truth]
    assert make_pipeline(OneHotEncoder(), SieveClassifier()).fit(words, truth).score(words, truth) == 1
    assert SieveClassifier().fit(words, truth).score(words, truth) == 1


def test_partial_fit_keeps_earlier_rows_through_a_pickle_and_takes_a_new_class():
    X, truth = blobs()
    first = truth > 0
    model = SieveClassifier().partial_fit(X[first], truth[first])
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.predict_proba(X), model.predict_proba(X))
    for each in (model, copy):
        each.partial_fit(X[~first], truth[~first])
        assert each.classes_.tolist() == [0, 1, 2]
        assert each.score(X, truth) > 0.98
        assert np.array_equal(each.predict_proba(X).argmax(axis=1), each.predict(X))
    assert not hasattr(clone(model), "classes_")


def test_a_blank_row_is_learned_and_predicted_and_a_narrow_type_is_kept():
    X, truth = blobs(60)
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.loc[0] = None
    found = SieveClassifier().fit(frame, truth.astype(np.int8)).predict(frame)
    assert (found.dtype, found[1:].tolist()) == (np.int8, truth[1:].tolist())


def test_an_exported_estimator_predicts_the_same(tmp_path):
    rows, teams = tickets(100)
    frame = pd.DataFrame(rows)
    model = SieveClassifier().fit(frame, teams)
    model.export(tmp_path / "model.labelsieve")
    found = Predictor(tmp_path / "model.labelsieve").predict(frame)
    assert [each.label for each in found] == model.predict(frame).tolist()
    assert not any(each.sure for each in found)


def test_a_column_that_is_left_out_is_named_and_can_be_taken_back():
    rows, teams = tickets(60)
    frame = pd.DataFrame(rows).assign(row=range(60))
    with pytest.warns(UserWarning, match="'row', as it only counts the rows"):
        assert list(SieveClassifier().fit(frame, teams).left_out_) == ["row"]
    assert SieveClassifier(fields={"numeric": ["row"]}).fit(frame, teams).left_out_ == {}


def test_bad_input_names_its_cause():
    rows, teams = tickets(30)
    frame = pd.DataFrame(rows)
    model = SieveClassifier().fit(frame, teams)
    for call, message in [
        (lambda: model.predict(frame.drop(columns="amount")), "lacks the column 'amount'"),
        (lambda: model.predict(frame.assign(amount="much")), "row 1: amount should be a number"),
        (lambda: model.partial_fit(frame, teams[1:]), "30 records and 29 labels"),
        (lambda: model.partial_fit(frame, teams, labeller=["a"]), "30 records and 1 labellers"),
        (lambda: model.partial_fit(frame, teams, trusted=teams), "True or False"),
        (lambda: model.partial_fit(frame, range(30)), "mix text and numbers"),
        (lambda: SieveClassifier().fit(frame, [None] * 30), "has a label"),
        (lambda: SieveClassifier(fields={"text": "bdoy"}).fit(frame, teams), "'bdoy', which is not a column"),
        (lambda: SieveClassifier(miss_costs={"frud": 3}).fit(frame, teams), "'frud' is not among"),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            call()
        assert isinstance(caught.value, LabelsieveError)
    assert model.score(frame, teams) > 0.9


@pytest.mark.parametrize("names", [["no", "yes"], [0, 1], [False, True]], ids=str)
def test_scoring_leaves_out_the_unlabelled_rows(names):
    X, truth = make_blobs(40, centers=[[0, 0], [20, 20]], random_state=0)
    y = pd.Series([names[each] for each in truth]).mask(np.arange(40) % 5 == 0)
    model = SieveClassifier()
    folds = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(model, X, y, cv=folds, error_score="raise").tolist() == [1, 1]
    labelled = [(train, test[y.notna().to_numpy()[test]]) for train, test in folds.split(X)]
    if y.dropna().infer_objects().dtype != bool:  # pandas holds booleans beside NaN as objects.
        assert cross_val_score(model, X, y, cv=labelled, scoring="f1_macro").tolist() == [1, 1]
    given = [None, names[truth[1]], names[1 - truth[2]], pd.NA]
    assert model.fit(X, y).score(X[:4], given, sample_weight=[9, 3, 1, 9]) == 0.75
    with pytest.raises(ValueError, match="has a label to score against"):
        model.score(X[:2], [None, None])
