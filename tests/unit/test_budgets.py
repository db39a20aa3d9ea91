import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from labelsieve import Answer
from labelsieve.asking.budgets import Meter
from labelsieve.task import Budget
from tests.support.loops import CLASSES, Clock, answer_truly, blobs, make_loop, truth, with_examples

HOUR = 3600


def labeller_loop(clock=None, state=None, **budget):
    return make_loop(state, clock, budget={"labeller": budget})


def ask_until_dry(loop):
    asked = 0
    while questions := answer_truly(loop, loop.ask()):
        asked += len(questions)
    return asked


def test_a_total_is_a_cap_across_restarts(tmp_path):
    for seed, expected in enumerate([7, 0]):
        with labeller_loop(state=tmp_path, total=7) as loop:
            loop.classify(blobs(50, seed))
            assert ask_until_dry(loop) == expected


def test_a_share_is_earned_by_events():
    loop = labeller_loop(share=0.1)
    loop.classify(blobs(9))
    assert ask_until_dry(loop) == 0
    loop.classify(blobs(21, seed=1))
    assert ask_until_dry(loop) == 3


def test_replayed_rows_earn_no_share():
    loop = labeller_loop(share=0.1)
    events = loop.fields.batch(blobs(50), [str(row) for row in range(50)])
    for expected in (5, 0):
        loop.step(events, "file", 0)
        assert ask_until_dry(loop) == expected


def test_a_rate_holds_in_every_window_and_across_restarts(tmp_path):
    clock = Clock()
    for seed, (wait, expected) in enumerate([(0, 5), (HOUR - 1, 0), (1, 5)]):
        clock.now += wait
        with labeller_loop(clock, tmp_path, rate="5/hour") as loop:
            loop.classify(blobs(50, seed))
            assert ask_until_dry(loop) == expected


def test_a_role_with_no_limit_set_still_has_one():
    assert make_loop().status().report.budgets["labeller"].available == 500


def test_open_questions_are_limited_until_they_are_answered_or_expire():
    clock = Clock()
    loop = labeller_loop(clock, total=100, open=3, expiry="1h")
    loop.classify(blobs(50))
    first = loop.ask()
    assert (len(first), loop.ask()) == (3, [])
    answer_truly(loop, first[:1])
    assert len(loop.ask()) == 1
    clock.now += HOUR
    assert len(loop.ask()) == 3
    assert loop.status().totals.label_questions == 7, "nothing is refunded"


def test_labellers_away_for_a_day_are_asked_no_more_until_one_answers(tmp_path):
    clock, asked = Clock(), []
    with labeller_loop(clock, tmp_path, total=1000, open=5, expiry="10m") as loop:
        for hour in range(24):
            clock.now += HOUR
            loop.classify(blobs(20, hour))
            asked += loop.ask()
        assert len(asked) == 10
    with labeller_loop(clock, tmp_path, total=1000, open=5, expiry="10m") as loop:
        loop.classify(blobs(20, seed=30))
        assert loop.ask() == []
        assert loop.status().report.budgets["labeller"].silent
        answer_truly(loop, asked[:1])
        assert len(loop.ask()) == 5


def test_the_cost_is_each_roles_price_times_its_questions():
    budget = {"labeller": {"total": 6, "cost": 0.5}, "expert": {"total": 2, "cost": 7}}
    loop = with_examples(make_loop(learner={"name": "paper"}, budget=budget))
    loop.classify(blobs(30))
    for question in loop.ask():
        loop.answer(question, "a" if truth(question.event.data) != "a" else "b")
    loop.ask()
    assert loop.status().cost == {"labeller": 3, "expert": 14}


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 50), st.integers(0, 6)), max_size=25))
def test_no_cap_is_ever_exceeded(steps):
    clock, asked, waiting, events = Clock(), [], [], 0
    loop = labeller_loop(clock, total=25, share=0.2, rate="6/minute", open=4, expiry="90s")
    for seed, (arrivals, seconds, answers) in enumerate(steps):
        clock.now += seconds
        events += arrivals
        loop.classify(blobs(arrivals, seed))
        new = loop.ask()
        asked += new
        waiting += new
        assert len(asked) <= min(25, 0.2 * events + 1e-9)
        assert sum(question.asked_at > clock.now - 60 for question in asked) <= 6
        assert sum(question.expires_at > clock.now for question in waiting) <= 4
        answer_truly(loop, [waiting.pop() for _ in range(min(answers, len(waiting)))])


def test_a_skip_is_free_until_it_is_answered_and_stays_on_offer_while_the_budget_could_pay():
    def budget():
        return loop.status().report.budgets["labeller"]

    loop = labeller_loop(rate="4/day", open=2)
    loop.classify(blobs(50))
    skipped = []
    for _ in range(5):
        skipped += (questions := loop.ask())
        loop.receive([Answer(question.id, "one", None, skip=True) for question in questions])
    assert (len(skipped), budget().spent, budget().available) == (10, 0, 4)
    assert loop.status().cost["labeller"] == 0
    answer_truly(loop, skipped[-1:])
    assert ask_until_dry(loop) == 3
    assert (loop.unanswered(), budget().spent, loop.status().cost["labeller"]) == ([], 4, 4)


def test_a_late_answer_to_a_withdrawn_question_takes_the_place_of_an_open_one(tmp_path):
    with labeller_loop(state=tmp_path, total=2) as loop:
        loop.classify(blobs(50))
        first, _ = loop.ask()
        loop.receive([Answer(first.id, "one", None, skip=True)])
        assert len(loop.ask()) == 1
        assert first not in loop.unanswered()
    with labeller_loop(state=tmp_path, total=2) as loop:
        assert loop.status().report.budgets["labeller"].spent == 2
        answer_truly(loop, [first])
        assert (loop.ask(), len(loop.unanswered()), loop.status().cost["labeller"]) == ([], 1, 2)


def test_a_labeller_who_is_left_alone_gets_the_whole_budget():
    rng, waiting, answered = np.random.default_rng(0), [], 0
    loop = make_loop(learner={}, budget={"labeller": {"total": 150, "open": 6}, "expert": {"total": 0}})
    loop.classify(blobs(600))
    for turn in range(300):
        loop.ask(final=True)
        name = "leaves" if turn < 40 and turn % 2 else "stays"
        if waiting := [question for question in loop.unanswered() if name not in question.exclude]:
            label = rng.choice(CLASSES) if rng.random() < 0.4 else truth(waiting[0].event.data)
            loop.answer(waiting[0], str(label), labeller=name)
            answered += 1
        elif turn > 40:
            break
    assert loop.status().totals.second_opinions
    assert (answered, loop.unanswered()) == (150, [])


def test_none_of_these_reaches_the_expert_only_while_it_stands():
    loop = with_examples(make_loop(budget={"labeller": {"total": 1}, "expert": {"total": 1}}))
    loop.classify(blobs(20))
    (question,) = loop.ask()
    for name in ("first", "second"):
        loop.receive([Answer(question.id, "one", None, name, none_of_these=True)])
        assert [asked.purpose for asked in loop.ask()] == ["review"]
        loop.receive([Answer(question.id, "one", None, f"not {name}", supersedes=name, undo=True)])
        assert (loop.ask(), loop.unanswered(), loop.status().cost["expert"]) == ([], [question], 0)


def test_a_paced_rate_is_spent_evenly_and_saved_up_while_nobody_asks():
    meter, day = Meter(Budget(rate="480/day")), 86400

    def spend(now):
        for _ in range(count := meter.paced(now, 0)):
            meter.charge(now)
        return count

    # The first lump comes back all at once, but is spent again by the hour.
    assert [spend(0), spend(day - 1)] == [480, 0]
    assert [spend(day - 1 + hour * 3600) for hour in (1, 2, 3, 8)] == [20, 20, 20, 100]
    assert spend(3 * day) == 480
