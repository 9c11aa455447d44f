"""Names the axes that one call sees: as declared, as the user calls them, by their role, or else by their number."""

import itertools
from collections.abc import Sequence

from ...rules.conversions import dtype_name
from ...rules.roles import BATCH, OF_DATA
from ..sizes.terms import Derived, Symbol, Term, is_untraced, symbols_in
from .following import Follower
from .known import KnownAxis, KnownShape
from .sights import Seen
from .sources import sources_of
from .spelling import spelled

Meanings = dict[str, Term | None]  # None for a word that has stood for several sizes
Named = Symbol | Derived

_SHOWN_WITH_A_NUMBER = OF_DATA | {"classes"}
_USUAL_LAYOUTS = {
    1: ("rows",),
    2: ("rows", "features"),
    3: ("rows", "seq", "features"),
    4: ("rows", "channels", "height", "width"),
}
_LONGEST_FORMULA, _LONGEST_BESIDE_A_NUMBER = 48, 20


class Namer:
    """`meanings` has the words in sight, the best names first. Within one call, a name stands for one term."""

    def __init__(self, meanings: Meanings, follower: Follower, parameters: Sequence[Seen]) -> None:
        self._follower = follower
        if meanings.get(BATCH, 0) in follower.full_batches or (BATCH in meanings and meanings[BATCH] is None):
            meanings = {word: term for word, term in meanings.items() if word != BATCH}  # the batch itself needs it
        self._taken: dict[str, object] = dict(meanings)
        self._names: dict[Term, list[str]] = {}
        for word, term in meanings.items():
            if term is not None:
                self._names.setdefault(term, []).append(word)
        self._roles: dict[Term, list[str]] = {}
        self._axes: dict[Term, KnownAxis] = {}
        # A block's `height` is that of its own input, wherever in the model it stands.
        self._given: dict[Term, list[str]] = {self._plain(term): [] for seen in parameters for term in seen.terms}
        for term in self._given:
            self._roles_of(term)
        for seen in parameters:
            for position, term in enumerate(seen.terms):
                self._name_by_place(self._plain(term), position, len(seen.terms))

    def shape(self, seen: Seen) -> KnownShape:
        for term in seen.terms:
            if term not in self._axes:
                self._axes[term] = self._axis(self._plain(term))
        dtype = None if seen.dtype is None else dtype_name(seen.dtype)
        return KnownShape(tuple(self._axes[term] for term in seen.terms), dtype)

    def _plain(self, term: Term) -> Term:
        """The second side of a square is only told from the first if it is a picture's width."""
        is_a_width = term in self._follower.first_sides and self._follower.role_of(term)
        return term if is_a_width else self._follower.first_sides.get(term, term)

    def _axis(self, term: Term) -> KnownAxis:
        if isinstance(term, int):
            return KnownAxis(size=term)
        size = term.value if term.is_sure else None
        names, spare = list(self._own_names(term)), []
        if isinstance(term, Derived):
            in_own_names = spelled(term, self._own_name)
            size = in_own_names if isinstance(in_own_names, int) else size
            names += _formulas([in_own_names], _LONGEST_FORMULA if size is None else _LONGEST_BESIDE_A_NUMBER)
        roles = self._roles_of(term) if self._is_an_atom(term) else []
        names += [role for role in roles if role in _SHOWN_WITH_A_NUMBER]
        spare += roles
        derived = [term] if isinstance(term, Derived) and not roles else []
        for equal in (*derived, *self._aliases(term)):
            ways = (self._name_or_role, self._role_or_name, self._given_name)
            spare += _formulas([spelled(equal, way) for way in ways], _LONGEST_FORMULA)
        for alias in (alias for alias in self._follower.aliases.get(term, ()) if alias in self._given):
            spare += [*self._roles_of(alias), *self._given[alias]]  # another argument, which it is broadcast with
        if size is None and not names and not spare:
            if (needed := self._follower.needed(term)) is not None:
                return self._axis(needed)._replace(is_traced=not isinstance(needed, int))
            spare += self._roles_of(term)
        spare = [name for name in dict.fromkeys([*spare, *self._given.get(term, ())]) if name not in names]
        is_traced = not any(map(is_untraced, symbols_in(term)))
        sources = sources_of({symbol: self._name_or_role(symbol) or "" for symbol in symbols_in(term)})
        return KnownAxis(tuple(dict.fromkeys(names)), size, tuple(spare), sources, is_traced)

    def _aliases(self, term: Named) -> list[Derived]:
        """Those that bring in a name, such as a block's `stride`."""
        aliases = [alias for alias in self._follower.aliases.get(term, ()) if isinstance(alias, Derived)]
        own = set(symbols_in(term)) if aliases else set()
        return [alias for alias in aliases if any(part in self._names for part in set(symbols_in(alias)) - own)]

    def _is_an_atom(self, term: Named) -> bool:
        return isinstance(term, Symbol) or term in self._given

    def _own_names(self, term: Named) -> list[str]:
        own = self._follower.first_sides.get(term, term) if term not in self._names else term
        if own not in self._names and isinstance(own, Symbol) and own.name and self._claim(own.name, own):
            self._names[own] = [own.name]
        return self._names.get(own, [])

    def _claim(self, name: str, owner: object) -> bool:
        return self._taken.setdefault(name, owner) == owner

    def _numbered(self, word: str, owner: object) -> str:
        choices = itertools.chain([word], (f"{word}{number}" for number in itertools.count(2)))
        return next(name for name in choices if self._claim(name, owner))

    def _roles_of(self, term: Term) -> list[str]:
        """A second axis with the same role gets a numbered one, which is only shown for want of a number."""
        if term not in self._roles:
            role = None if isinstance(term, int) else self._follower.role_of(term)
            # A function's loops over several loaders all have their `batch`.
            owner = BATCH if term in self._follower.loader_batches and self._taken.get(BATCH) != term else term
            self._roles[term] = [self._numbered(role, owner)] if role else []
        return self._roles[term]

    def _name_by_place(self, term: Term, position: int, rank: int) -> None:
        """The last resort for a parameter's axis, which other calls can share whatever else they know of it."""
        if isinstance(term, int) or self._given[term]:
            return
        usual = _USUAL_LAYOUTS[rank][position] if rank in _USUAL_LAYOUTS else f"dim{position}"
        if position == 0 and term.is_sure and self._claim(BATCH, term):
            self._given[term].append(BATCH)
        self._given[term].append(self._numbered(usual, term))

    # The ways to name a part of a formula. One that has no name gives its number, if that may be shown.

    def _own_name(self, term: Named) -> str | None:
        return next(iter(self._own_names(term)), None)

    def _role(self, term: Named) -> str | None:
        plain = self._plain(term)
        roles = self._roles_of(plain) if self._is_an_atom(term) else []
        role = next(iter(roles or self._given.get(plain, [])), None)
        return role if not term.is_sure or _is_of_the_data(role) else None

    def _name_or_role(self, term: Named) -> str | None:
        return self._own_name(term) or self._role(term)

    def _role_or_name(self, term: Named) -> str | None:
        role = self._role(term)
        return role if _is_of_the_data(role) else self._name_or_role(term)

    def _given_name(self, term: Named) -> str | None:
        return self._name_or_role(term) if term in self._given or not term.is_sure else None


def _is_of_the_data(role: str | None) -> bool:
    return role is not None and role.rstrip("0123456789") in _SHOWN_WITH_A_NUMBER


def _formulas(spellings: Sequence[str | int | None], longest: int) -> list[str]:
    return [text for text in spellings if isinstance(text, str) and len(text) <= longest]
