"""Telling whether texts are in English, in order to propose a sentence model that can read them."""

import re
from collections.abc import Iterable

OTHER_SHARE = 0.1
"""With this share of texts in other languages, a model that reads only English would lose too much."""
_CHARACTERS_READ = 1000
_ENGLISH_WORDS = """the and of to is are was for with that this it my you your have has not can how what why
when be on from i i'm me we at an do does did will would please"""
# The commonest words of the larger languages that use Latin letters, less those that English has too.
_OTHER_WORDS = """der das und ist ich nicht ein eine mit mein meine wie bitte sie wir auf du bist wurde
le la les des est je pas une pour avec mon ma vous que qui dans et de el los las una por para mi es como con
del en uma meu minha os da um il che di non sono mia mio della un sei cosa het een niet ik mijn van och att
jag inte og ikke jeg nie jest jak bir ve bu yang dan saya tidak"""
_ENGLISH, _OTHERS = frozenset(_ENGLISH_WORDS.split()), frozenset(_OTHER_WORDS.split())
_WORD = re.compile(r"[^\W\d_]+(?:'\w+)?")
_FIRST_NOT_LATIN = "\u0370"


def is_english(texts: Iterable[str]) -> bool:
    """Whether nearly all of these texts are English, or show no sign of any language, as codes do.

    >>> [is_english([text]) for text in ("Where is my card?", "Wo ist meine Karte?", "カード", "USB hub")]
    [True, False, False, True]
    """
    others = [_is_other_language(text[:_CHARACTERS_READ].lower()) for text in texts if text.strip()]
    return sum(others) <= OTHER_SHARE * len(others)


def _is_other_language(text: str) -> bool:
    words = _WORD.findall(text)
    letters = "".join(words)
    if 3 * sum(letter >= _FIRST_NOT_LATIN for letter in letters) > len(letters):
        return True
    return sum(word in _OTHERS or not word.isascii() for word in words) > sum(
        word in _ENGLISH for word in words
    )
