"""Decides which failures of a probe are bugs, and which only show that the code needs other sizes."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..findings.finding import Finding, Place, finding_at
from .entries import Run
from .probes import BARE_PROBE, ODD_PROBE, PROBES, Pins, Probe, as_term, in_words
from .state import Failure

_MOST_PINS = 4
_NUMBER = re.compile(r"(?<![\w.\[])\d+(?![\w.])")
# Here the two numbers need not be equal, so neither says what the other should be.
_NO_EQUATION = ("no-such-axis", "layer-arguments", "input-too-small")

Start = Callable[[int, Pins], Run]


class Verdict(NamedTuple):
    failures: list[Failure]
    reveals: list[tuple[Finding, int]]  # each with the depth of the call that it was in
    run: Run


def judge(start: Start) -> Verdict:
    """A failure counts if it happens for all sizes. One that some size would avoid pins that size, and we go again."""
    pins: dict[str, Sequence[int]] = {}
    reveals: list[tuple[Finding, int]] = []  # the earliest round's win, as a pinned size has lost its name
    while True:
        first = start(0, pins)
        if not first.probe.sizes or not (first.failures or first.reveals or first.is_blocked):
            return Verdict(first.failures, reveals + _reveals([first]), first)
        runs = [first, *(start(index, pins) for index in range(1, PROBES))]
        probes, groups = [run.probe for run in runs], _in_every_run(runs)
        reveals += _reveals(runs)
        sure = [group for group in groups if _is_unavoidable(group, probes)]
        clashes = [[f.clash for f in g] for g in groups if g not in sure and g[0].finding.rule not in _NO_EQUATION]
        clashes += [[run.last_inequality if run.is_blocked else None for run in runs]]
        pin = next(filter(None, (_pin(clash, probes) for clash in clashes)), None)
        if pin is None or len(pins) >= _MOST_PINS:
            confirmed = [_in_names(group, probes) for group in sure if _holds_for_other_sizes(group[0], start, pins)]
            return Verdict(confirmed, reveals, first)
        pins |= pin


def _key(failure: Failure) -> tuple[object, ...]:
    return failure.finding.path, failure.finding.line, failure.finding.rule, failure.clash is None


def _in_every_run(runs: list[Run]) -> list[list[Failure]]:
    indexes = [{_key(failure): failure for failure in reversed(run.failures)} for run in runs]
    keys = dict.fromkeys(map(_key, runs[0].failures))
    return [[index[key] for index in indexes] for key in keys if all(key in index for index in indexes)]


def _is_unavoidable(group: list[Failure], probes: list[Probe]) -> bool:
    clashes = [failure.clash for failure in group if failure.clash]
    if not clashes:  # `Float` may be any float, so only a mix of kinds is sure
        return not (
            group[0].finding.rule.endswith("dtype")
            and len(set(re.findall(r"b?float\d+", group[0].finding.message.lower()))) > 1
        )
    ones, others = zip(*clashes, strict=True)
    if ones == others:
        return False
    one, other = as_term(ones, probes), as_term(others, probes)
    if one and other and not one.names and not other.names:
        return True
    if group[0].finding.rule in (*_NO_EQUATION, "view", "view-size"):  # a matter of dividing, not of being equal
        return False
    if len({a - b for a, b in clashes}) == 1:
        return True
    if _ties_axes_of_one_tensor(ones, others, probes):
        return True
    if not (one and other and one.names and other.names):
        return False
    differing = set(one.names) ^ set(other.names)
    are_independent = all(probes[0].kinds[name] == "name" and name not in probes[0].pins for name in differing)
    are_independent &= not probes[0].names_may_be_related
    return one.names == other.names or (bool(differing) and are_independent and one.factor == other.factor)


def _ties_axes_of_one_tensor(ones: Sequence[int], others: Sequence[int], probes: list[Probe]) -> bool:
    """One input may well be twice as high as another. Its channels are not half its own width."""
    words = [in_words(sizes, probes) or "" for sizes in (ones, others)]
    one, other = (set(re.findall(r"[^\W\d]\w*", text)) for text in words)
    names, first = one | other, probes[0]
    are_free = all(first.kinds.get(name) == "name" and name not in first.pins for name in names)
    is_plain = any(text.isidentifier() for text in words) and bool(one and other) and not one & other
    return is_plain and are_free and any(names <= together for together in first.side_by_side)


def _pin(clashes: Sequence[tuple[int, int] | None], probes: list[Probe]) -> Pins | None:
    pairs = [clash for clash in clashes if clash]
    for mine, theirs in (
        (zip(*pairs, strict=True), zip(*(pair[::-1] for pair in pairs), strict=True))
        if len(pairs) == len(probes)
        else ()
    ):
        term = as_term(mine, probes)
        if term and len(term.names) == 1 and term.names[0] not in probes[0].pins and term.factor > 0:
            if all(size > 0 and size % term.factor == 0 for size in theirs):
                return {term.names[0]: [size // term.factor for size in theirs]}
    return None


def _holds_for_other_sizes(failure: Failure, start: Start, pins: Pins) -> bool:
    """Tries odd sizes and other numbers of leading axes, and for a pinned name the size that this failure asks for."""
    odd = start(ODD_PROBE, pins)
    if not odd.failures and not odd.is_blocked:
        return False
    if odd.probe.variadic_name and not start(BARE_PROBE, pins).failures:
        return False
    for name, sizes in pins.items():
        if failure.clash and sizes[0] in failure.clash:
            wanted = sum(failure.clash) - sizes[0]
            if not start(0, {**pins, name: [wanted] * PROBES}).failures:
                return False
    return True


def _in_names(group: list[Failure], probes: list[Probe]) -> Failure:
    """The finding with each probe size replaced by the names that it came from."""

    def merged(texts: Sequence[str | None]) -> str | None:
        if texts[0] is None or len({text and re.sub(r" +", " ", _NUMBER.sub("0", text)) for text in texts}) > 1:
            return None
        numbers = zip(*(map(int, _NUMBER.findall(text or "")) for text in texts), strict=True)
        words = iter([in_words(values, probes) or "?" for values in numbers])
        return re.sub(r"\b(\w+)=\1\b(?![-+*/])", r"\1", _NUMBER.sub(lambda _: next(words), texts[0]))

    findings = [failure.finding for failure in group]
    first, message, fix = findings[0], merged([f.message for f in findings]), merged([f.fix for f in findings])
    fix = None if fix is None or "?" in fix else fix
    tried = ", ".join(f"{name}={size}" for name, size in probes[0].sizes.items() if name.isidentifier())
    if message is None or ("?" in message and tried) or len({(len(f.details), len(f.notes)) for f in findings}) > 1:
        details = (*first.details, *([f"with the sample sizes {tried}"] if tried else []))
        return group[0]._replace(finding=dataclasses.replace(first, details=details, fix=fix))
    details = tuple(merged(lines) or lines[0] for lines in zip(*(f.details for f in findings), strict=True))
    notes = tuple(
        versions[0]._replace(message=merged([note.message for note in versions]) or versions[0].message)
        for versions in zip(*(f.notes for f in findings), strict=True)
    )
    return group[0]._replace(finding=dataclasses.replace(first, message=message, details=details, notes=notes, fix=fix))


def _reveals(runs: list[Run]) -> list[tuple[Finding, int]]:
    seen: list[dict[Place, tuple[int, ...] | None]] = [
        {at: shape for at, shape, _ in reversed(run.reveals)} for run in runs
    ]
    found = []
    for place, depth in {at: depth for at, _, depth in reversed(runs[0].reveals)}.items():
        shapes = [shapes.get(place) for shapes in seen]
        text = _shape_in_words([shape for shape in shapes if shape is not None], runs) if None not in shapes else None
        message = "Revealed shape is unknown" if text is None else f'Revealed shape is "{text}"'
        found.append((finding_at(place, "reveal", message, severity="note"), depth if text is not None else 1000))
    return found


def _shape_in_words(shapes: list[tuple[int, ...]], runs: list[Run]) -> str | None:
    probes = [run.probe for run in runs]
    shortest = min(shapes, key=len)
    spans = [tuple(size for name, size in probe.sizes.items() if name.startswith("*")) for probe in probes]
    start = None
    if len(set(map(len, shapes))) > 1:  # the axes of a `*name`
        start = next(
            (
                i
                for i in range(len(shortest) + 1)
                if all(s[i : i + len(v)] == v for s, v in zip(shapes, spans, strict=True))
            ),
            None,
        )
        if start is None:
            return None
        shapes = [shape[:start] + shape[start + len(span) :] for shape, span in zip(shapes, spans, strict=True)]
    words = [in_words(sizes, probes) or "_" for sizes in zip(*shapes, strict=False)]
    if start is not None:
        words.insert(start, runs[0].probe.variadic_name)
    return " ".join(words)
