"""`--try-encoders`, which `init` and `simulate` share."""

from collections.abc import Mapping
from typing import Any

import click
from threadpoolctl import threadpool_limits

from labelsieve.core.progress import step
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.language import is_english
from labelsieve.inputs.template import ENGLISH_MODEL, MULTILINGUAL_MODEL

from .schema import say

ROWS_FOR_LANGUAGE = 500

try_encoders_option = click.option(
    "--try-encoders", is_flag=True, help="Compare encoders on a labelled sample, and use the best."
)


def choose_encoders(data: Labelled | IndexedFile, options: Mapping[str, Any]) -> dict[str, str]:
    """Print each encoder's accuracy and speed. Returns the best ones as keys of the [learner] table."""
    from labelsieve.evaluation.encoder_trials import best_of, candidates, trial_sample, try_encoder

    sample, chosen = trial_sample(data), dict[str, str]()
    for key, names in candidates(sample, options).items():
        heading, trials = f"learner.{key}", []
        width = max(map(len, [heading, *names]))
        say(f"Trying encoders on {len(sample):,} labelled rows, each predicted from the others:")
        say(f"  {heading:<{width}}  {'Accuracy':>12}  Events a second on a core")
        for name in names:
            with threadpool_limits(1), step(f"Trying {name}"):
                trials.append(trial := try_encoder(sample, {**options, **chosen}, key, name))
            if trial.problem:
                say(f"  {name:<{width}}  Not tried: {trial.problem}")
            else:
                accuracy = f"{trial.accuracy:.1%} ± {100 * trial.standard_error:.1f}"
                say(f"  {name:<{width}}  {accuracy:>12}  {float(f'{trial.events_per_second:.2g}'):>,.0f}")
        chosen[key] = best_of(trials).name
        say(f"Chose {chosen[key]}, the fastest of those that the sample cannot tell from the most accurate.")
    return chosen


def propose_multilingual(data: Labelled | IndexedFile, encoder: str | None) -> None:
    """Point to a multilingual model if the texts are not English, and no model for them was chosen."""
    is_chosen = encoder is not None and not ENGLISH_MODEL.startswith(encoder)
    if is_chosen or (isinstance(data, IndexedFile) and not data.has_text):
        return
    if not is_english(data.take(range(min(len(data), ROWS_FOR_LANGUAGE))).events.texts or ()):
        say(f"Many texts are not in English. To learn across languages, try --encoder {MULTILINGUAL_MODEL}")
