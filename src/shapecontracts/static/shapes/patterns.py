"""The terms and the names that an einops pattern gives its axes."""

import re
from collections.abc import Mapping, Sequence

from ..sizes.terms import Term, combined, product
from .reshapes import merged

_ANY = "..."


def _groups(side: str) -> list[str]:
    return re.findall(r"\([^)]*\)|[^\s()]+", side)


def _words(group: str) -> list[str]:
    return group.strip("()").split()


def bound_by(side: str, terms: Sequence[Term], lengths: Mapping[str, Term]) -> dict[str, list[Term]]:
    """The axes that each word of a pattern's left side stands for."""
    groups, left = _groups(side), list(terms)
    bound = {word: [term] for word, term in lengths.items()}
    for group in groups:
        if group == _ANY:
            count = len(terms) - len(groups) + 1
            bound[_ANY], left = left[:count], left[count:]
            continue
        whole, words = left.pop(0), _words(group)
        open_words = [word for word in words if word not in lengths and not word.isdigit()]
        known = [int(word) if word.isdigit() else lengths[word] for word in words if word not in open_words]
        for word in open_words:
            bound[word] = [combined("floordiv", whole, product(known))]
    return bound


def made_by(side: str, bound: Mapping[str, Sequence[Term]]) -> list[Term]:
    """The axes of a pattern's right side."""
    terms: list[Term] = []
    for group in _groups(side):
        parts = [term for word in _words(group) for term in ([int(word)] if word.isdigit() else bound[word])]
        terms += parts if group == _ANY else [merged(parts)]
    return terms
