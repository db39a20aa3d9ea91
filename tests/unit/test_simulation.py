from collections import Counter
from itertools import accumulate, islice

import numpy as np
import pytest
from msgspec import structs

from labelsieve import Event, Question, Task
from labelsieve.core.errors import StoreError
from labelsieve.core.messages import Vote
from labelsieve.evaluation.crowd import Crowd
from labelsieve.evaluation.simulate import _longest_step, _sizes, simulate, spread
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.replay import replayed
from labelsieve.inputs.schema import Schema
from labelsieve.task import Input, Simulation
from tests.support.loops import blobs, make_task, truth


def labelled(records, labels, ids=None, answers=None):
    events = Schema(Input()).batch(records, ids or [str(row) for row in range(len(records))])
    return Labelled(events, labels, answers or [()] * len(records))


def on_a_line():
    """Classes a and b touch, and c lies far from both."""
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=2000)
    places = np.array([0, 2, 20])[classes] + rng.normal(size=2000)
    return labelled([{"x": x} for x in places.tolist()], ["abc"[index] for index in classes])


def question(data, row, role="labeller", exclude=()):
    event = Event(data.events.ids[row], data.events.records[row])
    return Question(f"{event.key}-label-0", role, "label", event, (), 0, 1, exclude)


def answers(data, role="labeller", **settings):
    crowd = Crowd(data, Simulation(**settings), seed=0)
    return [crowd.answer(question(data, row, role)) for row in range(len(data))]


def mistakes(data, given):
    return np.array([answer.label != label for answer, label in zip(given, data.labels, strict=True)])


@pytest.mark.parametrize("kind", ["uniform", "confusing", "hard"])
def test_the_share_of_wrong_answers_is_the_noise(kind):
    data = on_a_line()
    assert mistakes(data, answers(data, noise=0.3, noise_kind=kind)).mean() == pytest.approx(0.3, abs=0.03)
    assert not mistakes(data, answers(data, "expert", noise=0.3, noise_kind=kind)).any()


def test_confusing_noise_names_the_most_similar_class():
    data = on_a_line()
    pairs = zip(data.labels, answers(data, noise=1, noise_kind="confusing"), strict=True)
    assert {(label, answer.label) for label, answer in pairs} == {("a", "b"), ("b", "a"), ("c", "b")}


def test_hard_noise_falls_on_events_near_another_class():
    data = on_a_line()
    wrong, far = mistakes(data, answers(data, noise=0.3, noise_kind="hard")), np.array(data.labels) == "c"
    assert wrong[~far].mean() > 2 * wrong[far].mean()


def test_named_labellers_have_their_own_noise():
    data = on_a_line()
    given = answers(data, labellers={"careful": 0.0, "careless": 0.6})
    wrong = Counter(answer.labeller for answer, bad in zip(given, mistakes(data, given), strict=True) if bad)
    assert set(wrong) == {"careless"}
    assert wrong["careless"] == pytest.approx(600, abs=60)


def test_recorded_answers_are_replayed_until_they_run_out():
    data = labelled([{"x": 1}], ["a"], answers=[(Vote("p", "b"), Vote("q", "c"))])
    crowd = Crowd(data, Simulation(noise=0), seed=0)
    given = [crowd.answer(question(data, 0, exclude=gone)) for gone in (("q",), ("p",), ("p", "q"))]
    assert [answer.label for answer in given] == ["b", "c", None]


def test_events_that_share_an_id_get_their_own_truth():
    data = labelled([{"x": 1}, {"x": 2}], ["a", "b"], ids=["same", "same"])
    assert [answer.label for answer in answers(data, noise=0)] == ["a", "b"]


def test_the_replayed_stream_hides_labels_and_ids(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": "jazz.1", "x": 1, "label": "jazz", "answers": []}\n')
    data, _ = replayed(str(tmp_path / "a.jsonl"), make_task())
    assert data.events.records[0] == {"id": data.events.ids[0], "x": 1}
    assert "jazz" not in data.events.ids[0]


def run(seed=0, state=None, **simulation):
    records = blobs(400)
    data = labelled(records, [truth(record) for record in records])
    task = make_task(seed=seed, learner={"name": "paper"}, simulation={"shuffle": True, **simulation})
    return simulate(spread(task, 400, labels=40, expert_labels=4), data, data, state=state, curve_points=4)


def test_caps_are_spent_evenly_over_the_file():
    assert [(point.events, point.labels) for point in run().curve] == [
        (100, 10),
        (200, 20),
        (300, 30),
        (400, 40),
    ]


def test_the_seed_decides_the_result():
    first, again, other = run(1), run(1), run(2)
    assert (first.curve, first.sifting) == (again.curve, again.sifting)
    assert (first.curve, first.sifting) != (other.curve, other.sifting)


def test_delayed_answers_all_arrive():
    totals = structs.asdict(run(delay=1.5, expert_delay=3).status.totals)
    assert (totals["labeller_answers"], totals["expert_answers"]) == (40, totals["review_questions"])


def test_a_simulation_never_writes_into_an_existing_state(tmp_path):
    run(state=tmp_path)
    with pytest.raises(StoreError, match="already holds a state"):
        run(state=tmp_path)


@pytest.mark.parametrize(
    ("labels", "shuffle", "longest"),
    [("ab" * 1000, False, 4), ("a" * 1000 + "b" * 1000, False, 1), ("ab", True, 4096)],
)
def test_steps_grow_only_as_far_as_the_order_of_the_stream_allows(labels, shuffle, longest):
    task = Task.from_dict({"name": "steps", "simulation": {"shuffle": shuffle}})
    assert _longest_step(task, labels) == 1
    assert _longest_step(spread(task, len(labels), labels=100, expert_labels=0), labels) == longest


def test_growing_steps_stop_at_each_point_of_the_curve():
    sizes = list(islice(_sizes(5, 40, {1005}), 200))
    assert (sizes[0], sizes[-1]) == (5, 40)
    assert 1005 in accumulate(sizes)
