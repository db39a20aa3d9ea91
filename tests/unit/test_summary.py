"""What `status`, `simulate` and the desk's overview say about given figures."""

import pytest
from labelsieve_services.cli.summary import print_result, print_status
from labelsieve_services.desk.accounts import Account
from labelsieve_services.desk.overview import overview
from msgspec.structs import replace

from labelsieve import BudgetStatus, Loop, RoutingStatus, Task
from labelsieve.evaluation.results import Cleaning, Result, Routed
from labelsieve.reporting import sentences

CERTIFIED = RoutingStatus(0.95, True, 0.998, 0.6, 200, None, True, False, unfamiliar=0.002)
UNCERTIFIED = replace(CERTIFIED, certified=False, threshold=None, audits_missing=224)


@pytest.fixture
def status(monkeypatch):
    """Returns a function that gives a small loop's status these figures."""
    monkeypatch.setenv("COLUMNS", "200")
    with Loop(Task.from_dict({"name": "t", "classes": ["a", "b"]})) as loop:
        loop.add_examples([{"x": 0}, {"x": 1}], ["a", "b"])
        loop.classify([{"x": 0}])
        found = loop.status()
    return lambda **figures: replace(found, report=replace(found.report, **figures))


@pytest.fixture
def crowd(status):
    """Ten good labellers, and one who guesses and so has the fewest answers."""
    answers = {f"good-{n}": 100 for n in range(10)} | {"guesser": 20}
    reliability = dict.fromkeys(answers, 0.9) | {"guesser": 0.5}
    return replace(status(reliability=reliability, excluded=("guesser",)), answers_by=answers)


def test_what_was_sure_in_truth_follows_the_promise_and_second_opinions_are_not_called_missed(status, capsys):
    found = status(routing=CERTIFIED)
    found = replace(found, totals=replace(found.totals, second_opinions=5))
    sifting = Cleaning(wrong=5, corrected=0, suspected=0, right=5, doubted=0, clean=10)
    print_result(
        Result(10, 15, 0, 0.9, None, 15, sifting, found, stream_routing=Routed(10, 9, 9)),
        "sieve",
        replayed=False,
    )
    text = capsys.readouterr().out
    assert text.index("Sure") < text.index("  in the stream") < text.index("Unfamiliar")
    assert "5 missed, or settled by a second opinion" in text


def test_nearly_all_is_not_called_all():
    assert sentences.routing(CERTIFIED).startswith("99.8% of recent events")


@pytest.mark.parametrize("spent", [59, 60])
def test_status_says_when_no_budget_is_left_for_the_missing_audits(status, capsys, spent):
    print_status(status(routing=UNCERTIFIED, budgets={"expert": BudgetStatus(spent, 60, 0, 0, False)}))
    assert ("224 more audits, but the expert's budget is spent" in capsys.readouterr().out) == (spent == 60)


def test_status_never_leaves_out_a_labeller_who_guesses(crowd, capsys):
    print_status(crowd)
    lines = capsys.readouterr().out.splitlines()
    heading = next(n for n, line in enumerate(lines) if line.startswith("Labellers"))
    assert "guesser" in lines[heading + 1]
    assert "and 3 more" in lines[heading + 9]


def test_the_overview_tells_only_the_expert_who_guesses(crowd):
    def guessing(name, role):
        return [
            person.name for person in overview(crowd, Account(name, role, False)).people if person.guesses
        ]

    assert guessing("boss", "expert") == ["guesser"]
    assert guessing("guesser", "labeller") == []
