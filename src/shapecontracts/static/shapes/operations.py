"""The terms of an operation's result. A rule may leave any of them None; torch has already told the numbers."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ...diagnose.naming import NAMING, Move, names_after
from ...diagnose.records import Record
from ...rules.facts import CONVOLUTIONS, ELEMENTWISE, RECURRENT, VIEWS, Trait, facts_of, of_family
from ...rules.windows import window_of
from ..sizes.size import term_of
from ..sizes.terms import Derived, Symbol, Term, combined, is_sure, is_untraced, opaque, product, total, value_of
from .reshapes import Terms, regrouped
from .windows import WINDOW_SETTINGS, side_after


class Call(NamedTuple):
    """`inputs` has the terms of each of its tensors. `settings` are those of the layer that makes the call."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    inputs: Sequence[Sequence[Term]]
    shape: tuple[int, ...]
    output: int  # which of several results
    settings: dict[str, Any]
    aliases: dict[Term, dict[Term, None]]  # the follower's own

    @property
    def source(self) -> Sequence[Term]:
        return self.inputs[0]

    def get(self, index: int, keyword: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(keyword, default)

    def sizes_from(self, index: int, *keywords: str) -> list[Any]:
        """As in `view(2, 3)`, `view((2, 3))` and `view(size=(2, 3))`."""
        given = list(self.args[index:]) or [self.kwargs[key] for key in keywords if key in self.kwargs]
        return list(given[0]) if given and isinstance(given[0], tuple | list) else given


def terms_after(call: Call) -> Terms:
    """A term whose value isn't the axis's size is dropped, so a rule needn't know each of torch's special cases."""
    rule = _RULES.get(call.name, _by_places)
    terms = rule(call)
    if len(terms) != len(call.shape):
        return [None] * len(call.shape)
    pairs = zip(terms, call.shape, strict=True)
    return [term if term is not None and value_of(term) == size else None for term, size in pairs]


def _told(size: Any) -> Term | None:
    """The term of an argument. A plain number may be anything: library code reads sizes from shapes."""
    term = term_of(size) if isinstance(size, int) and size >= 0 else None
    return None if isinstance(term, int) else term


def _number(size: Any) -> Term | None:
    """For an argument that is no tensor's size in a library, such as a padding."""
    return term_of(size) if isinstance(size, int) else None


def _by_places(call: Call) -> Terms:
    """Where the axes go, as for the names in a message."""
    if not call.inputs:
        return []
    if call.name in ("view_as_complex", "view_as_real"):
        return [*call.source[: len(call.shape)], *[2] * (len(call.shape) - len(call.source))]
    records = [Record(tuple(map(value_of, terms)), _as_names(terms)) for terms in call.inputs]
    moved: Any = names_after(call.name, Move(records[0], call.shape, tuple(call.args), call.kwargs, records[1:]))
    return list(moved)


def _as_names(terms: Sequence[Term]) -> Any:
    """The rules for names only move them about, so they take terms as well."""
    return tuple(terms)


def _replacing(terms: Sequence[Term | None], axis: int, term: Term | None) -> Terms:
    changed = list(terms)
    changed[axis] = term
    return changed


def _most_telling(terms: Sequence[Term]) -> Term | None:
    """Of several that the operation needs to be equal."""
    traced = [term for term in terms if not is_untraced(term) and not isinstance(term, int)]
    sure = [term for term in (*traced, *terms) if is_sure(term)]
    if traced and not is_sure(traced[0]):
        return next((term for term in traced if is_sure(term)), traced[0])
    return next(iter(sure or terms), None)


def _aligned(inputs: Sequence[Sequence[Term]], shape: Sequence[int]) -> Terms:
    """As tensors broadcast."""
    inputs = sorted(inputs, key=len, reverse=True)
    return [
        _most_telling([terms[axis] for terms in inputs if len(terms) >= -axis and value_of(terms[axis]) == shape[axis]])
        for axis in range(-len(shape), 0)
    ]


def _broadcast(call: Call) -> Terms:
    is_a_reduction = call.name in NAMING and len(call.inputs) == 1
    if is_a_reduction:
        return _by_places(call)
    terms = _aligned(call.inputs, call.shape)
    for own in call.inputs:
        for term, other in zip(terms[::-1], own[::-1], strict=False):
            if term is not None and isinstance(other, Symbol) and other != term and other.value == value_of(term) > 1:
                call.aliases.setdefault(term, {})[other] = None
    return terms


def _viewed(call: Call) -> Terms:
    asked = [_told(size) for size in call.sizes_from(1, "size", "shape")]
    return regrouped(call.source, call.shape, asked if len(asked) == len(call.shape) else [None] * len(call.shape))


def _flattened(call: Call) -> Terms:
    rank = max(len(call.source), 1)
    start, end = call.get(1, "start_dim", 0) % rank, call.get(2, "end_dim", -1) % rank + 1
    inside = regrouped(call.source[start:end], call.shape[start : start + 1], [None])
    return [*call.source[:start], *inside, *call.source[end:]]


def _unflattened(call: Call) -> Terms:
    axis, sizes = call.get(1, "dim") % len(call.source), call.settings.get("unflattened_size") or call.get(2, "sizes")
    inside = regrouped([call.source[axis]], call.shape[axis : axis + len(sizes)], [_told(size) for size in sizes])
    return [*call.source[:axis], *inside, *call.source[axis + 1 :]]


def _expanded(call: Call) -> Terms:
    kept = _aligned(call.inputs[:1], call.shape)
    asked = map(_told, call.sizes_from(1, "size"))
    return [told if old is None else old for old, told in zip(kept, asked, strict=False)]


def _repeated(call: Call) -> Terms:
    counts = call.sizes_from(1, "repeats", "dims")
    padded: list[Term] = [*[1] * (len(call.shape) - len(call.source)), *call.source]
    terms: Terms = []
    for old, count in zip(padded, [*[1] * (len(padded) - len(counts)), *counts], strict=True):
        times = 1 if count == 1 else _told(count)
        terms.append(None if times is None else combined("mul", 1 if value_of(old) == 1 else old, times))
    return terms


def _interleaved(call: Call) -> Terms:
    count, axis = _number(call.get(1, "repeats")), call.get(2, "dim")
    if axis is None:
        return [count and combined("mul", product(call.source), count)]
    return _replacing(call.source, axis, count and combined("mul", call.source[axis], count))


def _made(call: Call) -> Terms:
    """A factory. Its shape is its one tuple, or else all its numbers."""
    shapes = [value for value in (*call.args, call.kwargs.get("size")) if isinstance(value, tuple | list)]
    return list(map(_told, shapes[0] if shapes else call.args[int(call.name.startswith("new_")) :]))


def _ranged(call: Call) -> Terms:
    bounds = [*call.args, *(call.kwargs[key] for key in ("start", "end", "step") if key in call.kwargs)]
    if not all(isinstance(bound, int) for bound in bounds) or not any(map(_told, bounds)):
        return []
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    return [_steps(term_of(start), term_of(stop), int(step))] if step > 0 else []


def _steps(start: Term, stop: Term, step: int) -> Term:
    if isinstance(stop, Derived) and stop.operator == "add" and stop.left == start:
        length = stop.right
    else:
        length = stop if value_of(start) == 0 and is_sure(start) else combined("sub", stop, start)
    rounded_up = length if value_of(length) % step == 0 and is_sure(length) else combined("add", length, step - 1)
    return combined("floordiv", rounded_up, step)


def _square(call: Call) -> Terms:
    rows = call.get(0, "n")
    return [_told(rows), _told(call.get(1, "m", rows))]


def _linear(call: Call) -> Terms:
    return [*call.source[:-1], call.inputs[1][0]]


def _convolved(call: Call) -> Terms:
    sides, is_transposed = facts_of(call.name).sides, Trait.TRANSPOSED in facts_of(call.name).traits
    channels = _told(call.settings.get("out_channels")) or call.inputs[1][int(is_transposed)]
    return _replacing(_slid(call), -sides - 1, channels)


def _slid(call: Call) -> Terms:
    sides = facts_of(call.name).sides
    window = window_of(call.name, tuple(call.args), call.kwargs)
    written = {name: _each(call.settings[name], sides) for name in WINDOW_SETTINGS if call.settings.get(name)}
    terms: Terms = list(call.source[:-sides])
    for axis, side in enumerate(call.source[-sides:]):
        settings = {name: term for name, sizes in written.items() if (term := _told(sizes[axis]))}
        output, in_full = side_after(side, window, axis, settings)
        if isinstance(in_full, Derived) and in_full != output:
            call.aliases.setdefault(output, {})[in_full] = None
        terms.append(output)
    return terms


def _each(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * count if len(values) == 1 else values


def _with_sides(call: Call, sizes: Any, count: int) -> Terms:
    kept = zip(call.source[-count:], _each(sizes, count), strict=False)
    return [*call.source[:-count], *(old if size is None else _number(size) for old, size in kept)]


def _pooled_to(call: Call) -> Terms:
    return _with_sides(call, call.settings.get("output_size") or call.get(1, "output_size"), int(call.name[-2]))


def _interpolated(call: Call) -> Terms:
    count, size = len(call.source) - 2, call.settings.get("size") or call.get(1, "size")
    if size is not None:
        return [*call.source[:2], *map(_told, _each(size, count))]
    factors = _each(call.settings.get("scale_factor") or call.get(2, "scale_factor"), count)
    return [*call.source[:2], *map(_scaled, call.source[2:], factors)]


def _scaled(side: Term, factor: float) -> Term | None:
    if factor >= 1:
        return combined("mul", side, term_of(factor if isinstance(factor, int) else int(factor)))
    return combined("floordiv", side, round(1 / factor))


def _shuffled(call: Call) -> Terms:
    factor = term_of(next(iter(call.settings.values()), None) or [*call.args, *call.kwargs.values()][1])
    on_channels, on_sides = ("floordiv", "mul") if call.name == "pixel_shuffle" else ("mul", "floordiv")
    channels = combined(on_channels, call.source[-3], combined("mul", factor, factor))
    return [*call.source[:-3], channels, *(combined(on_sides, side, factor) for side in call.source[-2:])]


def _padded(call: Call) -> Terms:
    terms, amounts = list(call.source), list(call.get(1, "pad"))
    for axis, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        added = [term for term in map(term_of, pair) if value_of(term) or not is_sure(term)]
        terms[-axis] = total([terms[-axis], *added])
    return list(terms)


def _catted(call: Call) -> Terms:
    pieces = [terms for terms in call.inputs if len(terms) == len(call.shape)]
    axis = call.kwargs.get("axis", call.get(1, "dim", 0))
    return _replacing(_aligned(pieces, call.shape), axis, total(terms[axis] for terms in pieces))


def _stacked(call: Call) -> Terms:
    axis = call.kwargs.get("axis", call.get(1, "dim", 0)) % len(call.shape)
    terms = _aligned(call.inputs, [*call.shape[:axis], *call.shape[axis + 1 :]])
    return [*terms[:axis], None, *terms[axis:]]


def _padded_together(call: Call) -> Terms:
    lengths = list(dict.fromkeys(terms[0] for terms in call.inputs))
    is_batch_first = call.get(1, "batch_first", False)
    longest = lengths[0] if len(lengths) == 1 else opaque(call.shape[int(is_batch_first)], lengths)
    return [*([None, longest] if is_batch_first else [longest, None]), *call.source[1:]]


def _split(call: Call) -> Terms:
    sizes, axis = call.get(1, "split_size_or_sections", call.kwargs.get("split_size")), call.get(2, "dim", 0)
    return _replacing(call.source, axis, _told(sizes[call.output] if isinstance(sizes, tuple | list) else sizes))


def _chunked(call: Call) -> Terms:
    count, axis = term_of(call.get(1, "chunks")), call.get(2, "dim", 0)
    return _replacing(call.source, axis, combined("floordiv", call.source[axis], count))


def _unfolded(call: Call) -> Terms:
    if len(call.shape) != len(call.source) + 1:  # F.unfold
        return [call.source[0], None, None]
    axis, size, step = call.get(1, "dimension"), term_of(call.get(2, "size")), term_of(call.get(3, "step"))
    room = call.source[axis] if size == step else total([combined("sub", call.source[axis], size), step])
    return [*_replacing(call.source, axis, combined("floordiv", room, step)), size]


def _indexed(call: Call) -> Terms:
    index = call.args[1] if type(call.args[1]) is tuple else (call.args[1],)
    axes = list(call.source)
    skipped = len(axes) - sum(part is not None and part is not ... for part in index)
    terms: Terms = []
    picking: list[int] = []  # where the indexes by a tensor or a list stand in the result
    for part in index:
        if part is ...:
            terms += [axes.pop(0) for _ in range(skipped)]
        elif part is None:
            terms.append(1)
        elif isinstance(part, slice):
            terms.append(_sliced(axes.pop(0), part))
        else:
            axes.pop(0)
            picking += [len(terms)] if isinstance(part, Tensor | list | tuple | range) else []
    terms += axes
    if not picking:
        return terms
    at = picking[0] if len(set(picking)) == 1 else 0
    picked = call.shape[at : at + len(call.shape) - len(terms)]
    lists = [[len(part)] for part in index if isinstance(part, list) and len(part) == 1]
    return [*terms[:at], *_aligned([*call.inputs[1:], *lists], picked), *terms[at:]]


def _sliced(axis: Term, part: slice) -> Term | None:
    bounds = [bound for bound in (part.start, part.stop, part.step) if bound is not None]
    if not bounds:
        return axis
    if not all(isinstance(bound, int) for bound in bounds):
        return None
    start, stop = _position(part.start, axis, 0), _position(part.stop, axis, axis)
    # Of a size that the program doesn't fix, a real one may be too short for the slice.
    is_fixed_cut = part.stop is not None and part.stop > 1 and is_sure(stop)
    is_fixed_tail = part.start is not None and part.start < -1 and part.stop is None and is_sure(term_of(part.start))
    if not is_sure(axis) and (is_fixed_cut or is_fixed_tail):
        return None
    return _steps(start, stop, int(part.step or 1))


def _position(bound: int | None, axis: Term, otherwise: Term) -> Term:
    if bound is None:
        return otherwise
    return combined("add", axis, term_of(bound)) if bound < 0 else term_of(bound)


def _multiplied(call: Call) -> Terms:
    left, right = call.inputs[-2:]
    matrix = [*left[-2:-1], *(right[-1:] if len(right) > 1 else ())]
    return [*_aligned([left[:-2], right[:-2]], call.shape[: len(call.shape) - len(matrix)]), *matrix]


def _summed_by_letters(call: Call) -> Terms:
    inputs, arrow, output = str(call.args[0]).replace(" ", "").partition("->")
    found: dict[str, Terms] = {}
    for letters, terms in zip(inputs.split(","), call.inputs, strict=False):
        for word, own in _by_word(re.findall(r"\.\.\.|\w", letters), terms):
            if word not in found or all(term is not None and value_of(term) == 1 for term in found[word]):
                found[word] = list(own)
    return [term for word in re.findall(r"\.\.\.|\w", output) for term in found.get(word, [])] if arrow else []


def _by_word(words: Sequence[str], terms: Sequence[Term]) -> list[tuple[str, Sequence[Term]]]:
    """The axes of each word of a pattern, where `...` takes what the others leave."""
    pairs, at = [], 0
    for word in words:
        count = len(terms) - len(words) + 1 if word == "..." else 1
        pairs.append((word, terms[at : at + count]))
        at += count
    return pairs


def _recurred(call: Call) -> Terms:
    written = call.settings
    width = _told(written.get("proj_size") or None) or _told(written.get("hidden_size")) or call.inputs[1][-1]
    directions = 2 if call.args[-2] else 1
    if call.output == 0:
        return [*call.source[:-1], combined("mul", width, directions)]
    depth = combined("mul", term_of(written.get("num_layers", 1)), directions)
    cells = _told(written.get("hidden_size")) if call.output == 2 else width
    return [depth, call.source[0 if call.args[-1] else 1], cells]


def _attended(call: Call) -> Terms:
    """torch's own layer has put the steps first."""
    query, key = call.inputs[:2]
    if call.output == 0:
        return list(query)
    heads = [_told(call.settings.get("num_heads"))] * (len(call.shape) - len(query))
    return [*query[1:-1], *heads, query[0], key[0]]


def _unreduced(call: Call) -> Terms:
    return [*call.source[:1], *call.source[2:]] if call.shape else []


_RULES: dict[str, Callable[[Call], Terms]] = {
    **dict.fromkeys(ELEMENTWISE - {"cosine_similarity"}, _broadcast),
    **dict.fromkeys(VIEWS, _viewed),
    **dict.fromkeys(("view_as", "reshape_as", "expand_as"), lambda call: list(call.inputs[1])),
    "gather": lambda call: list(call.inputs[1]),
    **dict.fromkeys(("flatten", "ravel"), _flattened),
    "unflatten": _unflattened,
    **dict.fromkeys(("expand", "broadcast_to"), _expanded),
    **dict.fromkeys(("repeat", "tile"), _repeated),
    "repeat_interleave": _interleaved,
    **dict.fromkeys(of_family("factory", "filled_factory"), _made),
    "arange": _ranged,
    "randperm": lambda call: [_told(call.get(0, "n"))],
    "linspace": lambda call: [_told(call.get(2, "steps"))],
    "eye": _square,
    "linear": _linear,
    "embedding": lambda call: [*call.source, call.inputs[1][-1]],
    "one_hot": lambda call: [*call.source, _told(call.get(1, "num_classes"))],
    **dict.fromkeys(CONVOLUTIONS, _convolved),
    **dict.fromkeys(of_family("pooling"), _slid),
    **dict.fromkeys((f"adaptive_{kind}_pool{n}d" for kind in ("avg", "max") for n in (1, 2, 3)), _pooled_to),
    **dict.fromkeys(("interpolate", "upsample"), _interpolated),
    **dict.fromkeys(("pixel_shuffle", "pixel_unshuffle"), _shuffled),
    "pad": _padded,
    "cat": _catted,
    "stack": _stacked,
    "pad_sequence": _padded_together,
    "split": _split,
    "chunk": _chunked,
    "narrow": lambda call: _replacing(call.source, call.get(1, "dim"), _told(call.get(3, "length"))),
    "topk": lambda call: _replacing(call.source, call.get(2, "dim", -1), _number(call.get(1, "k"))),
    "multinomial": lambda call: _replacing(call.source, -1, _number(call.get(1, "num_samples"))),
    "index_select": lambda call: _replacing(call.source, call.get(1, "dim"), product(call.inputs[1])),
    "unfold": _unfolded,
    "getitem": _indexed,
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "addmm", "baddbmm"), _multiplied),
    "einsum": _summed_by_letters,
    "scaled_dot_product_attention": lambda call: [*call.source[:-1], call.inputs[2][-1]],
    "multi_head": _attended,
    **dict.fromkeys(RECURRENT, _recurred),
    **dict.fromkeys(("lstm_cell", "gru_cell", "rnn_tanh_cell"), lambda call: [call.source[0], call.inputs[-3][-1]]),
    **dict.fromkeys(of_family("class_loss"), _unreduced),
}
# Their results depend on numbers among their arguments, whose terms are gone by the time that torch is called.
TAKE_NUMBERS = frozenset(name for name in _RULES if Trait.TAKES_SIZES in facts_of(name).traits) | {
    *of_family("filled_factory"),
    *("getitem", "broadcast_to", "pixel_shuffle", "pixel_unshuffle"),
}
