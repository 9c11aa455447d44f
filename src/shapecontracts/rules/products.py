"""What fits a matrix product and an einsum."""

import math
from itertools import permutations

from ..dims.display import axes
from ..findings.candidates import HERE, Candidate, Code, Evidence, Rename, SetArgument
from .constructors import rebuilt
from .facts import RESHAPES, TRANSPOSES
from .operation import Cause, Diagnosis, Operand, Operation, Remedy, first_clash, proposed
from .origins import produced_instead
from .proposals import moved, replaced, unsqueezed, wrapped
from .shapes import (
    broadcast_shape,
)
from .trails import at, blamed, last_change, squeezed_batch

_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}


def sized_by(operand: Operand) -> tuple[Cause, ...]:
    """Where a tensor got its sizes: a stored tensor's assignment, or the layer that it came out of."""
    if operand.is_parameter or (operand.text.startswith("self.") and not operand.last_step):
        return (Cause(variable=operand.text, remark=f"{operand.text} is made here"),)
    layer = next((step.layer for step in reversed(operand.trail[-4:]) if step.op == "linear"), None)
    return (Cause(layer, "out_features"),) if layer else last_change(operand)


def product(operation: Operation) -> Diagnosis | None:
    left, right = operation.operands()[-2:]
    name = operation.name
    if min(left.rank, right.rank) == 0 or (left.rank, right.rank) != _RANKS.get(name, (left.rank, right.rank)):
        return _wrong_ranks(name, left, right)
    inner = right.shape[-2] if right.rank > 1 else right.shape[0]
    if left.shape[-1] != inner:
        message = f"cannot multiply {left} by {right}: the inner sizes {left.shape[-1]} and {inner} differ"
        return Diagnosis(
            "matmul-size", message, (left, right), _inner_remedy(left, right), clash=(left.shape[-1], inner)
        )
    leading = left.shape[:-2], right.shape[:-2]
    if broadcast_shape(*leading) is None or (name == "bmm" and leading[0] != leading[1]):
        message = f"cannot multiply {left} by {right}: the axes before the last two differ"
        fix = Candidate("torch.matmul in place of bmm, which does not broadcast", (Rename(HERE, "matmul"),))
        return Diagnosis(
            "matmul-size",
            message,
            (left, right),
            blamed(left, fix if broadcast_shape(*leading) else None).also(causes=last_change(right)),
            clash=first_clash(*leading),
        )
    return None


def _wrong_ranks(name: str, left: Operand, right: Operand) -> Diagnosis:
    wanted = " and ".join(map(str, _RANKS[name])) if name in _RANKS else "at least 1"
    message = f"{name} needs tensors with {wanted} axes, but receives {left} and {right}"
    remedy = squeezed_batch(min(left, right, key=lambda operand: operand.rank))
    if name == "bmm" and (left.rank, right.rank) == (3, 2) and right.shape == left.shape[::2]:
        remedy = remedy or proposed(unsqueezed(right, 2))
    if name == "bmm" and (left.rank, right.rank) == (2, 3) and left.shape == right.shape[:2]:
        remedy = remedy or proposed(unsqueezed(left, 1))
    if min(left.rank, right.rank) and left.shape[-1] == right.shape[-min(2, right.rank)]:
        title = f"{left.text} @ {right.text}, which takes any number of axes"
        remedy = remedy or proposed(Candidate(title, (Rename(HERE, "matmul"),)))
    return Diagnosis("matmul-rank", message, (left, right), remedy, clash=None)


def _transposed(operand: Operand) -> Candidate:
    return wrapped(operand, "$x.T" if operand.rank == 2 else "$x.transpose(-2, -1)")


def _inner_remedy(left: Operand, right: Operand) -> Remedy:
    step = right.last_step
    if step and step.op in TRANSPOSES - {"permute"} and step.before[-2:-1] == left.shape[-1:]:
        return proposed(replaced(step, "$x", "remove the transpose of the second tensor"), causes=[at(step)])
    if left.rank == 3 and right.shape == left.shape[::2]:
        return proposed(unsqueezed(right, -1, "one vector for each sample"))
    fixes = []
    if right.rank > 1 and left.shape[-1] == right.shape[-1]:
        fixes.append(_transposed(right))
    if left.rank > 1 and left.shape[-2] == right.shape[-min(2, right.rank)]:
        # Scores of queries against keys transpose the second, so the first has to prove itself.
        fixes.append(moved(left, left.rank - 2, left.rank - 1, evidence=Evidence.WEAK, needs_trial=True))
    if fixes:
        return proposed(*fixes, causes=sized_by(right) if right.is_parameter else ())
    causes = sized_by(right)
    is_made_here = bool(causes) and (causes[0].layer or causes[0].variable)
    axis = max(0, right.rank - 2)
    fix = Candidate(f"make axis {axis} of {right.text} {left.shape[-1]} long") if is_made_here else None
    layer = causes[0].layer if causes else None
    if layer and step and step.op in RESHAPES and step.before[-1] == math.prod(right.shape[-2:]):
        factors = left.shape[-1], right.shape[-1]
        return Remedy(rebuilt(layer, factors, out_features=math.prod(factors)).fixes, causes)
    widths = (
        *produced_instead(right, axis, left.shape[-1]).fixes,
        *produced_instead(left, -1, right.shape[axis]).fixes,
    )
    return proposed(fix, *widths, causes=causes)


def einsum(operation: Operation) -> Diagnosis | None:
    equation, operands = operation.args[0], operation.operands()
    if not isinstance(equation, str):
        return None
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    if len(terms) != len(operands):
        return Diagnosis(
            "einsum", f"einsum {equation!r} names {len(terms)} tensors but receives {len(operands)}", clash=None
        )
    for term, operand in zip(terms, operands, strict=True):
        letters = len(term.replace("...", ""))
        if operand.rank < letters or (operand.rank > letters and "..." not in term):
            message = f"einsum {equation!r} gives {term!r} to {operand}, which has {axes(operand.rank)}"
            return Diagnosis("einsum", message, (operand,), squeezed_batch(operand) or blamed(operand), clash=None)
    clash = _clash(terms, operands)
    if clash is None:
        return None
    letter, (one, size), (other, other_size) = clash
    message = f"in einsum {equation!r}, {letter} is {size} in {operands[one]} but {other_size} in {operands[other]}"
    term = terms[other]
    orders = {"".join(order) for order in permutations(term)} if len(term) <= 5 and "." not in term else set()
    working = [order for order in orders if not _clash([*terms[:other], order, *terms[other + 1 :]], operands)]
    fix = None
    if len(working) == 1:
        inputs = ",".join([*terms[:other], working[0], *terms[other + 1 :]])
        reordered = "".join((inputs, *equation.replace(" ", "").partition("->")[1:]))
        title = f"write {working[0]!r} for {operands[other].text}, the order that its axes are in"
        fix = Candidate(title, (SetArgument(HERE, "", 0, Code(f'"{reordered}"')),))
    return Diagnosis(
        "einsum",
        message,
        (operands[one], operands[other]),
        proposed(fix, causes=sized_by(operands[other])),
        clash=(size, other_size),
    )


def _clash(terms: list[str], operands: list[Operand]) -> tuple[str, tuple[int, int], tuple[int, int]] | None:
    """A letter with two sizes, and the index and size of each tensor concerned."""
    seen: dict[str, tuple[int, int]] = {}
    for index, (term, operand) in enumerate(zip(terms, operands, strict=True)):
        head, _, tail = term.partition("...")
        pairs = [*zip(head, operand.shape, strict=False), *zip(tail[::-1], operand.shape[::-1], strict=False)]
        for letter, size in pairs:
            if size != 1 and seen.setdefault(letter, (index, size))[1] != size:
                return letter, seen[letter], (index, size)
    return None
