"""What the dashboards show: six questions, and the panels that answer each."""

from dataclasses import dataclass

from .check import NOT_SET


@dataclass(frozen=True)
class Graph:
    title: str
    description: str
    unit: str
    queries: dict[str, str]
    """Each series' legend, and its PromQL."""
    in_overview: bool = False
    stacked: bool = False
    band: bool = False
    """Whether to shade the space between the series "low" and "high"."""
    when_empty: str = "No data"
    signed: bool = False
    """Whether it shows a difference, which may be below zero."""


SHARE, COUNT, SECONDS, PER_SECOND = "percentunit", "short", "s", "suffix:/s"
LARGEST_CLASSES, CLASSES_WITH_BOUNDS = 10, 4
_ESTIMATE = 'bound="estimate"'
_NO_CASCADE = f"{NOT_SET} routing.defer"
_NO_INCUMBENT = f"{NOT_SET} input.incumbent, or too few audits are answered"


def _series(name: str, *matchers: str) -> str:
    return f"labelsieve_{name}{{" + ", ".join(['task=~"$task"', *matchers]) + "}"


def _rate(name: str) -> str:
    return f"rate({_series(name)}[$__rate_interval])"


def _shared(expression: str, *labels: str) -> str:
    """A figure from the store, which every replica reports in full."""
    return f"max by ({', '.join(['task', *labels])}) ({expression})"


def _summed(expression: str, *labels: str) -> str:
    """A figure of which each replica has its own part."""
    return f"sum by ({', '.join(['task', *labels])}) ({expression})"


def _stored(name: str, *labels: str) -> str:
    return _shared(_series(name), *labels)


def _bounded(name: str, legend: str) -> dict[str, str]:
    """An estimate, and the bounds of its interval."""
    bounds = {legend: "estimate", "low": "low", "high": "high"}
    return {shown: _shared(_series(name, f'bound="{bound}"')) for shown, bound in bounds.items()}


def _by_class(name: str, choose: str) -> dict[str, str]:
    """The classes with the highest or the lowest estimates, each with the bounds of its interval."""
    chosen = f"{choose} by (task) ({CLASSES_WITH_BOUNDS}, {_shared(_series(name, _ESTIMATE), 'class')})"
    return {"{{class}} {{bound}}": f"{_stored(name, 'class', 'bound')} and on (task, class) {chosen}"}


def _quantile(share: float, histogram: str) -> str:
    return f"histogram_quantile({share}, {_summed(_rate(f'{histogram}_bucket'), 'le')})"


def _class_mix() -> str:
    recent = f"rate({_series('predictions_total')}[5m])"
    # Chosen once for the whole graph, or its lines would come and go.
    in_view = _summed(f"increase({_series('predictions_total')}[$__range] @ end())", "class")
    share = f"{_summed(recent, 'class')} / on (task) group_left {_summed(recent)}"
    return f"({share}) and topk by (task) ({LARGEST_CLASSES}, {in_view})"


_CERTIFIED = f"{_stored('certified_precision_ratio')} or {_stored('certified_agreement_ratio')}"

QUESTIONS: dict[str, list[Graph]] = {
    "Is it accurate?": [
        Graph(
            "Held-out accuracy",
            "The latest model, on the task's held-out file.",
            SHARE,
            {"held-out": _stored("held_out_accuracy_ratio")},
            in_overview=True,
            when_empty="The task has no held_out file, or no model yet",
        ),
        Graph(
            "Audited accuracy",
            "Published predictions, drawn at random and checked by the expert, with the 95% interval. "
            "It covers the task's audit.window, so it trails a model that is changing.",
            SHARE,
            _bounded("audited_accuracy_ratio", "audited"),
            in_overview=True,
            band=True,
            when_empty="No answered audit in the window",
        ),
        Graph(
            "Audits in the window",
            "Unanswered audits are left out of the estimate, and can bias it.",
            COUNT,
            {"{{state}}": _stored("audits_in_window", "state")},
            stacked=True,
        ),
        Graph(
            "Today's model",
            "On the held-out file, or else by the audits, with the 95% interval. "
            "A model that ignores rare classes has a low macro F1.",
            SHARE,
            _bounded("model_accuracy_ratio", "accuracy") | {"macro F1": _stored("macro_f1_ratio")},
            band=True,
        ),
        Graph(
            "Recall by class",
            "The weakest classes, with 95% intervals.",
            SHARE,
            _by_class("class_recall_ratio", "bottomk"),
        ),
        Graph(
            "Precision by class",
            "The weakest classes, with 95% intervals.",
            SHARE,
            _by_class("class_precision_ratio", "bottomk"),
        ),
        Graph(
            "Most confused",
            "The commonest mistakes among the checked events.",
            COUNT,
            {"{{truth}} as {{predicted}}": _stored("confusions", "truth", "predicted")},
            when_empty="No mistake was found",
        ),
        Graph(
            "Gain from more labels",
            "What the last doubling of labels added to the accuracy, with the 95% interval.",
            SHARE,
            _bounded("doubling_gain_ratio", "gain"),
            band=True,
            when_empty="The labels have not doubled since the first measure",
            signed=True,
        ),
        Graph(
            "Against the incumbent",
            "The model's accuracy less the old system's, on the same events, with the 95% interval.",
            SHARE,
            _bounded("incumbent_difference_ratio", "difference"),
            in_overview=True,
            band=True,
            when_empty=_NO_INCUMBENT,
            signed=True,
        ),
        Graph(
            "Against the incumbent, by class",
            "The same for the recall of the classes in which the model does worst against it.",
            SHARE,
            _by_class("class_incumbent_difference_ratio", "bottomk"),
            when_empty=_NO_INCUMBENT,
            signed=True,
        ),
        Graph(
            "Verdict on the incumbent",
            "Whether the model is better or worse. It is undecided while the interval holds zero.",
            COUNT,
            {"{{verdict}}": f"{_stored('incumbent_verdict', 'verdict')} == 1"},
            stacked=True,
            when_empty=_NO_INCUMBENT,
        ),
    ],
    "How much is automated?": [
        Graph(
            "Sure",
            "The share of predictions that are marked sure, and their certified precision.",
            SHARE,
            {
                "sure": f"{_summed(_rate('sure_predictions_total'))} / {_summed(_rate('predictions_total'))}",
                "precision": f"{_CERTIFIED} or 0 * {_stored('automated_ratio')}",
            },
            in_overview=True,
        ),
        Graph(
            "Audits missing",
            "About how many more answered audits it takes until something is sure.",
            COUNT,
            {"missing": f"{_stored('audits_missing')} or 0 * ({_CERTIFIED})"},
        ),
        Graph(
            "Why sure is withdrawn",
            "1 for the cause. docs/guides/monitor.md says what to do about each.",
            COUNT,
            {"{{cause}}": _stored("sure_withdrawn_by", "cause")},
            stacked=True,
        ),
        Graph(
            "Classes with their own precision",
            "The share of all events that are sure of each, and its certified precision, or 0.",
            SHARE,
            {
                "{{class}} sure": _stored("class_automated_ratio", "class"),
                "{{class}} precision": f"{_stored('class_certified_ratio', 'class')} "
                f"or 0 * {_stored('class_automated_ratio', 'class')}",
            },
            when_empty=f"{NOT_SET} routing.classes",
        ),
        Graph(
            "Wrongly sure, by class",
            "The share of a class's events that are sure of another class, with the 95% interval. "
            "A rare class can vanish inside a high precision.",
            SHARE,
            {
                legend: f"({query}) or on (task) 0 * {_stored('automated_ratio')}"
                for legend, query in _by_class("class_wrongly_sure_ratio", "topk").items()
            },
        ),
        Graph(
            "Precision by coverage",
            "The precision if only this share of the predictions, the most confident, were kept.",
            SHARE,
            {"{{coverage}}": _stored("precision_at_coverage_ratio", "coverage")},
        ),
        Graph(
            "Never sure",
            "The share of recent events that resemble nothing that was labelled, "
            "and the share that lack a field or have a value that no audit had.",
            SHARE,
            {"unfamiliar": _stored("unfamiliar_ratio"), "incomplete": _stored("incomplete_ratio")},
        ),
    ],
    "What does it cost?": [
        Graph(
            "Queries",
            "Questions charged so far. The labeller's include second opinions; the expert's include audits.",
            COUNT,
            {"{{role}}": _stored("queries_total", "role")},
            in_overview=True,
        ),
        Graph(
            "Relabels",
            "Doubtful labels that the expert has reviewed, beside the other checks that were paid for.",
            COUNT,
            {
                "relabels": _stored("relabels_total"),
                "audits": _stored("audits_total"),
                "second opinions": _stored("second_opinions_total"),
            },
        ),
        Graph(
            "Budgets left",
            "What is left of each total, and what the total, the rate and the share together allow now.",
            COUNT,
            {
                "{{role}} left": _stored("budget_left", "role"),
                "{{role}} allowed now": _stored("budget_available", "role"),
            },
        ),
        Graph(
            "Cost",
            "Questions to people, times the price in the task file.",
            COUNT,
            {"{{role}}": _stored("cost_total", "role")},
            in_overview=True,
        ),
        Graph(
            "Money",
            "What each language model has cost at the task's prices, and what calling on every event "
            "would have cost on top.",
            COUNT,
            {
                "{{labeller}} spent": _stored("llm_cost_total", "labeller"),
                "{{labeller}} saved": _stored("llm_saved", "labeller"),
            },
            when_empty=f"{NOT_SET} [labellers]",
        ),
        Graph(
            "Calls",
            "The share of recent events that were deferred, and the share that wanted a call and got none.",
            SHARE,
            {"deferred": _stored("deferred_ratio"), "missed": _stored("missed_calls_ratio")},
            when_empty=_NO_CASCADE,
        ),
        Graph(
            "Agreement",
            "The share of final labels that equal the language model's, with the 95% interval.",
            SHARE,
            _bounded("agreement_ratio", "agreement") | {"target": _stored("agreement_target_ratio")},
            band=True,
            when_empty=_NO_CASCADE,
        ),
        Graph(
            "Cascade and language model",
            "The accuracy of the final labels, and of the language model alone, on the expert's audits.",
            SHARE,
            {"{{of}} {{bound}}": _stored("cascade_accuracy_ratio", "of", "bound")},
            when_empty=f"{NOT_SET} routing.defer, or has fewer than 30 audits",
        ),
    ],
    "Can I trust my labellers?": [
        Graph(
            "Noise",
            "The estimated share of labellers' answers that are wrong, with the 95% interval.",
            SHARE,
            _bounded("noise_interval_ratio", "noise"),
            in_overview=True,
            band=True,
            when_empty="The expert has checked no answer yet",
        ),
        Graph(
            "Reliability",
            "The estimated share of each labeller's answers that are right, with the 95% interval.",
            SHARE,
            {"{{labeller}} {{bound}}": _stored("labeller_reliability_interval_ratio", "labeller", "bound")},
            when_empty="The expert has checked no answer yet",
        ),
        Graph(
            "Suspects",
            "Answers that still stand and are probably wrong.",
            COUNT,
            {"suspects": _stored("suspects")},
        ),
        Graph(
            "Overturned by the expert",
            "The share of reviews that changed the label. Reviews go to doubtful labels, so high is good.",
            SHARE,
            {"overturned": f"{_stored('overturned_labels')} / ({_stored('relabels_total')} > 0)"},
            in_overview=True,
            when_empty="No review is answered yet",
        ),
    ],
    "Is the stream changing?": [
        Graph(
            "Drift",
            "From 0, no drift, to 100%, an outdated model.",
            SHARE,
            {"drift": _stored("drift_ratio")},
            in_overview=True,
        ),
        Graph(
            "Class mix",
            f"The share of the last five minutes' predictions, for the {LARGEST_CLASSES} largest classes.",
            SHARE,
            {"{{class}}": _class_mix()},
            stacked=True,
        ),
        Graph(
            "Confidence",
            "How sure the model is of its predictions. A fall often comes before a fall in accuracy.",
            SHARE,
            {
                "median": _quantile(0.5, "confidence_ratio"),
                "lowest tenth": _quantile(0.1, "confidence_ratio"),
            },
            in_overview=True,
        ),
    ],
    "Is it healthy?": [
        Graph(
            "Rate",
            "Events scored each second, by all replicas together.",
            PER_SECOND,
            {"events": _shared(_rate("events_total"))},
            in_overview=True,
        ),
        Graph(
            "Lag",
            "Records of the events topic that are not yet read.",
            COUNT,
            {"lag": _summed(_shared(_series("lag_records"), "partition"))},
            in_overview=True,
        ),
        Graph(
            "Latency",
            "From a record's timestamp to its acknowledged prediction.",
            SECONDS,
            {"median": _quantile(0.5, "latency_seconds"), "99%": _quantile(0.99, "latency_seconds")},
        ),
        Graph(
            "Rejects",
            "Events and records that could not be scored. The task's rejected topic has the reasons.",
            PER_SECOND,
            {"rejected": _shared(_rate("rejected_total")), "expired unread": _shared(_rate("missed_total"))},
        ),
        Graph(
            "Open questions",
            "Questions that wait for an answer.",
            COUNT,
            {"{{role}}": _stored("open_questions", "role")},
        ),
        Graph(
            "Model age",
            "The age of the oldest model that a replica is using. It grows while there is nothing to learn.",
            SECONDS,
            {"age": f"time() - min by (task) ({_series('model_timestamp_seconds')})"},
        ),
        Graph(
            "Healthy processes",
            "Replicas of each service that are making progress.",
            COUNT,
            {"{{service}}": _summed(_series("healthy"), "service")},
            stacked=True,
        ),
        Graph(
            "Alerts",
            "Alerts that are firing. docs/guides/monitor.md says what to do about each.",
            COUNT,
            {
                "{{alertname}}": 'count by (task, alertname) (ALERTS{task=~"$task", alertstate="firing"}) '
                f'or on (task) label_replace(0 * {_stored("healthy")}, "alertname", "none", "", "")'
            },
            in_overview=True,
        ),
    ],
}
