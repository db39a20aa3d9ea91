"""Leases, the order of questions, and following the ledger."""

from labelsieve_services.desk.board import MAX_EXPIRED, Board
from labelsieve_services.desk.tail import Place, read_news

from labelsieve.loop.history import History
from labelsieve.messages import Answer, Event, Question, question_id
from labelsieve.stores.sqlite import SqliteStore

LEASE = 60


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def question(number, *, asked_at=0.0, expires_at=1e9, exclude=(), round_number=0):
    event = Event(str(number), {"text": f"event {number}"})
    name = question_id(event.key, "label", round_number)
    return Question(name, "labeller", "label", event, ("a", "b"), asked_at, expires_at, exclude)


def board_of(*questions, clock=None):
    board = Board(LEASE, lambda asked: asked.id, clock or Clock())
    for asked in questions:
        board.track(History(asked.key, [asked]))
    return board


def ledger_of(*entries):
    store = SqliteStore()
    store.take_over()
    store.append(entries, {}, after=0)
    return store


def test_two_people_never_hold_one_question_and_an_abandoned_one_returns():
    clock, only = Clock(), question(1)
    board = board_of(only, clock=clock)
    assert board.take("first", "labeller") == only
    clock.now += LEASE - 1
    assert board.take("second", "labeller") is None
    assert board.take("first", "labeller") == only
    clock.now += LEASE - 1
    assert board.take("second", "labeller") is None, "asking again renews the lease"
    clock.now += 1
    assert board.take("second", "labeller") == only
    assert board.take("first", "labeller") is None


def test_open_questions_come_oldest_first_and_expired_ones_last():
    expired, old, new = question(1, expires_at=5), question(2, asked_at=10), question(3, asked_at=20)
    board = board_of(new, expired, old)
    assert [board.take(name, "labeller") for name in "xyz"] == [old, new, expired]
    assert board.take("x", "expert") is None


def test_a_second_opinion_goes_to_somebody_else():
    first, second = question(1), question(1, round_number=1, exclude=("named",))
    board = board_of()
    board.track(History(first.key, [first, second, Answer(first.id, "late", "a", "1")]))
    assert [board.take(name, "labeller") for name in ("named", "late", "other")] == [None, None, second]


def test_a_skipped_question_goes_to_others_and_comes_back_on_request():
    only = question(1)
    board = board_of(only)
    board.skip(board.take("first", "labeller"), "first")
    assert (board.take("first", "labeller"), board.skipped("first", "labeller")) == (None, 1)
    assert board.take("second", "labeller") == only
    board.release_all("second")
    board.unskip("first")
    assert board.take("first", "labeller") == only


def test_a_saved_answer_closes_its_question_until_the_ledger_has_it():
    asked = question(1)
    board, answer = board_of(asked), Answer(asked.id, "first", "a", "1")
    board.add_saved(board.histories[asked.key], answer)
    board.forget_ledger()
    for entries in ([], [asked], [asked, answer]):
        board.track(History(asked.key, entries))
        assert board.take("second", "labeller") is None
    assert not board.histories
    assert not board.ahead


def test_memory_holds_only_open_questions_and_the_latest_expired():
    expired = [question(number, expires_at=number) for number in range(3 * MAX_EXPIRED)]
    board = board_of(question(-1), *expired)
    board.trim()
    assert set(board.histories) == {asked.key for asked in [question(-1), *expired[-MAX_EXPIRED:]]}


def test_the_tail_reads_each_change_once():
    asked = [question(number) for number in range(450)]
    store, place, keys = ledger_of(*asked), Place(), []
    while (news := read_news(store, place, ())).histories:
        place, keys = news.place, keys + [history.key for history in news.histories]
    assert keys == [each.key for each in asked]


def test_the_tail_notices_a_ledger_that_is_empty_or_another():
    place = read_news(ledger_of(question(1), question(2)), Place(), ()).place
    assert read_news(ledger_of(), place, ()) is None
    assert read_news(ledger_of(question(2), question(1), question(3)), place, ()) is None
