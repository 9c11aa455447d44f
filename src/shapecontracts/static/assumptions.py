"""What is unknown is assumed to fit the first layer or operation that it meets, and checking goes on from there."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..diagnose.operations import canonical
from ..rules.facts import LOSSES, VIEWS, Trait, facts_of
from . import allowed, kernels, needs
from .marks import ANY_DTYPE, all_marks, blank, sizes_of
from .needs import Layout, Need
from .sizes.size import Size, is_whole
from .values.arrays import Array
from .values.base import Args, Kwargs, leaves
from .values.series import Series
from .values.unknown import Axis, Number, Spread, Unknown, first_unknown, is_number, is_unknown_number

if TYPE_CHECKING:
    from .run import Run

MOVES = frozenset("to type type_as cuda cpu pin_memory requires_grad_ share_memory_".split())
_USES = {"batch": "batch", "seq": "time", "length": "side", "depth": "side", "height": "side", "width": "side"}
_NAMELESS = ("size", "fields")
_MOST_AXES = 8
_ANY_LARGE = 2**31
_USE_OF_ARGUMENTS = {"chunk": "divisor", "topk": "count", "pad": "padding", "scale_factor": "count"}


class Assumptions:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._flattened: dict[object, Tensor] = {}  # made-up inputs of any length, by the node of their `view(-1)`

    def tensor(self, unknown: Unknown, need: Need) -> Tensor:
        """From now on, the unknown is a tensor that meets the need."""
        run, form = self._run, unknown.form
        fitting = [layout for layout in (*need.usual, *need.rare) if _agrees(layout, unknown)]
        usual = sum(layout in need.usual for layout in fitting)
        if not fitting and is_whole(form.rank):  # the code has given it a number of axes that the layer can't take
            fitting = [("size",) * form.rank]
        layout = run.probe.choose(f"rank{form.key}", fitting or need.usual, usual, is_rank=True)
        if run.sights and need is needs.ANYTHING and len(fitting) > 1:
            run.sights.blind_guesses.add(f"rank{form.key}")
        shape = [self._size_at(unknown, layout, position) for position in range(len(layout))]
        tensor = self.made(unknown, shape, need.dtype)
        run.heap.replace(form, tensor)
        return tensor

    def made(self, unknown: Unknown, shape: list[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """A tensor that rests on something assumed of the unknown."""
        if unknown.cause.kind != "input":
            self._run.lose_to(unknown, is_assumed=True)
        failures = [] if unknown.cause.failure is None else [unknown.cause.failure]
        return blank(shape, dtype, [ANY_DTYPE, *failures])

    def _size_at(self, unknown: Unknown, layout: Layout, position: int) -> int:
        run, wanted = self._run, layout[position]
        read = [unknown.form.axes.get(index) for index in (position, position - len(layout))]
        for size in map(run.current, read):
            if is_whole(size) and size >= 0:
                return size  # type: ignore[no-any-return]
        if isinstance(wanted, int):
            return wanted
        label = next((axis.label for axis in read if axis is not None and axis.label), wanted)
        # The arguments of one call mostly share their batch and their sides.
        is_shared = unknown.cause.kind == "input" and wanted in _USES
        name = f"<{wanted}>" if is_shared else f"{unknown.form.key}[{position}]"
        label = "" if label in _NAMELESS else label
        size = run.probe.size(name, "data", unknown.cause.site, _USES.get(wanted, "width"), label, unknown.form)
        return run.probe.apart(size, unknown.form.key) if is_shared and wanted != "batch" else size

    def free_size(self, tag: str = "", use: str = "", label: str = "") -> Size:
        """A size that only the data tells."""
        run = self._run
        return run.probe.size(run.here() + tag, "data", run.site(), use, label, owner=object())

    def guessed(self, value: Any) -> Any:
        """An argument of a made-up `forward` as some tensor, where nothing tells which. Others stay as they are."""
        value = self._run.current(value)
        is_input = isinstance(value, Unknown) and value.cause.kind == "input" and not isinstance(value, Spread)
        if not is_input or value.is_numeric or value.name == "shape":
            return value
        return self.tensor(value, needs.ANYTHING)

    def rank_of(self, unknown: Unknown) -> Any:
        if is_whole(unknown.form.rank):
            return unknown.form.rank
        if isinstance(tensor := self.guessed(unknown), Tensor):
            return tensor.dim()
        rank = unknown.derived(self._run, Number)
        rank.may_guard = True
        return rank

    def indexed(self, unknown: Unknown, index: Any) -> Any:
        run = self._run
        if unknown.name == "shape" and isinstance(index, slice):
            if is_whole(index.start) and -_MOST_AXES <= index.start < 0 and index.stop is index.step is None:
                return tuple(unknown.receiver.axis(run, position) for position in range(index.start, 0))
            if isinstance(tensor := self.guessed(unknown.receiver), Tensor):
                return run.item(run.attribute(tensor, "shape"), index)
        elif isinstance(index, tuple) and unknown.is_tensor and all(map(_picks_one_axis, index)):
            return run.item(self.tensor(unknown, needs.at_least(len(index))), index)
        elif isinstance(index, tuple) and isinstance(tensor := self.guessed(unknown), Tensor):
            return run.item(tensor, index)
        item = unknown.derived(run, Unknown)
        item.aliases, item.is_tensor = unknown.aliases, unknown.is_tensor
        return item

    def between(self, name: str, operands: Args) -> Any:
        """An operator on two unknowns."""
        if not all(operand.cause.kind == "input" for operand in operands):
            return NotImplemented
        tensors = [self.guessed(operand) for operand in operands]
        return self._run.operate(name, tensors) if all(isinstance(t, Tensor) for t in tensors) else NotImplemented

    def method(self, unknown: Unknown, name: str, args: Args, kwargs: Kwargs) -> Any:
        """A method of a value that may be a tensor. NotImplemented if the name says nothing."""
        run, dim = self._run, [*args, *kwargs.values()]
        if isinstance(known := run.current(unknown), Tensor):  # an argument has just told what it is
            return run.call_method(known, name, *args, **kwargs)
        if name == "size" and all(map(is_whole, dim)):
            unknown.is_tensor |= bool(dim)
            return unknown.axis(run, int(dim[0])) if dim else unknown.attribute(run, "shape")
        if name in ("dim", "ndimension"):
            return self.rank_of(unknown)
        if name in ("item", "numel", "nelement"):
            number = unknown.derived(run, Number)
            number.may_guard = name != "item"
            return number
        if name == "backward":
            run.backward_passes += 1
            return run.lose_to(unknown)
        if name in MOVES:
            twin = unknown.twin(run)
            twin.is_tensor = unknown.is_tensor
            return twin
        if name in VIEWS:
            return self.viewed(unknown, name, args)
        is_tensors_own = unknown.is_tensor or unknown.cause.kind == "input" or name in allowed.ONLY_OF_TENSORS
        if allowed.is_method(name) and (is_tensors_own or Trait.KEEPS_SHAPE in facts_of(name).traits):
            return kernels.operate(run, name, getattr(Tensor, name), [unknown, *args], kwargs)
        return NotImplemented

    def viewed(self, unknown: Unknown, name: str, args: Args) -> Any:
        """`unknown.view(-1, 784)` has a last axis."""
        sizes = list(args[0]) if len(args) == 1 and isinstance(args[0], tuple | list) else args
        if not sizes or not all(is_whole(size) or _is_a_size(size, len(sizes) == 1) for size in sizes):
            return NotImplemented
        shape = [self._run.as_size(size) for size in sizes]
        if not all(is_whole(size) and size >= -1 for size in shape):
            return NotImplemented
        is_flattened = shape == [-1]
        use, label = ("batch", "batch") if shape[0] == -1 and len(shape) > 1 else ("width", "")
        shape = [self.free_size(use=use, label=label) if size == -1 else size for size in shape]
        tensor = self.made(unknown, shape)
        if is_flattened and unknown.cause.kind == "input":
            self._flattened[self._run.frame.node] = tensor
        self._run.operations += 1
        is_tensor = name == "view" or unknown.is_tensor or unknown.cause.kind == "input"
        return tensor if is_tensor else Array(tensor, may_be_tensor=True)

    def operation(self, name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """One of torch's functions, with an argument that isn't known."""
        run, op = self._run, canonical(name.removesuffix("_"))
        facts, first = facts_of(op), args[0] if args else None
        if op in LOSSES:
            return self.loss([*args, *kwargs.values()], kwargs.get("reduction"), kwargs.get("reduce"))
        if op in ("cat", "stack") and (joined := self._joined(op, *args, **kwargs)) is not None:
            return joined
        if op in VIEWS and isinstance(first, Unknown):
            first.is_tensor = True
            if (viewed := self.viewed(first, op, args[1:])) is not NotImplemented:
                return viewed
        if isinstance(first, Tensor) and name.endswith("_"):
            return first
        if isinstance(first, Unknown) and not first.is_numeric and (need := needs.of_operand(op, 0, args)):
            args = [self.tensor(first, need), *args[1:]]
            first = args[0]
        if Trait.KEEPS_SHAPE in facts.traits and isinstance(first, Unknown | Tensor):
            return self.same_shape(first)
        args, kwargs, has_open_dtype = self._filled(op, args, kwargs)
        args, kwargs = kernels.concrete(run, args), kernels.concrete(run, kwargs)
        if not kernels.is_known([args, kwargs]):
            return self.lost(name, [args, kwargs])
        result = kernels.operate(run, name, function, args, kwargs)
        return kernels.with_open_dtype(run, result) if has_open_dtype else result

    def same_shape(self, value: Unknown | Tensor) -> Any:
        if isinstance(value, Tensor) or value.cause.kind == "input":
            self._run.operations += 1
        if isinstance(value, Tensor):
            return kernels.with_open_dtype(self._run, value) if not value.is_floating_point() else value
        twin = value.twin(self._run)
        twin.is_tensor = True
        return twin

    def lost(self, name: str, arguments: Any) -> Unknown:
        parts = (leaf.element if isinstance(leaf, Series) else leaf for leaf in leaves(arguments))
        unknown = first_unknown(parts)
        if unknown is None:
            return self._run.lose(f"an argument of {name} is not followed")
        return self._run.lose_to(unknown)

    def loss(self, arguments: Args, reduction: Any, reduce: Any = None) -> Any:
        """An unknown prediction or target is taken to fit."""
        unknown = first_unknown(leaves(arguments))
        is_reduced = reduction is None or (isinstance(reduction, str) and reduction != "none")
        if unknown is None or not is_reduced or reduce is not None:
            return self.lost("a loss", arguments)
        return self.made(unknown, [])

    def with_fitting_targets(self, args: Args) -> Args:
        """Of `cross_entropy(scores, targets.view(-1))`. The search would find this length too, but by another run."""
        match args, getattr(self._run.frame.node, "args", None):
            case [Tensor(ndim=2) as scores, Tensor() as targets, *rest], [_, node, *_]:
                if self._flattened.get(node) is targets:
                    return [scores, blank([*sizes_of(scores)[:1]], targets.dtype, all_marks([targets])), *rest]
        return args

    def _filled(self, op: str, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs, bool]:
        """The arguments with something in place of each unknown that allows it, and whether the dtype is then open."""
        facts = facts_of(op)
        tensors = [value for value in args if isinstance(value, Tensor)]
        if Trait.BROADCASTS in facts.traits and Trait.REDUCES not in facts.traits and tensors:
            has_number = any(map(is_unknown_number, args))
            is_open = has_number and not all(tensor.is_floating_point() for tensor in tensors)
            is_open &= Trait.SETS_DTYPE not in facts.traits and op not in ("masked_fill", "where")
            return [self._broadcast(value, max(tensors, key=Tensor.dim)) for value in args], kwargs, is_open
        if facts.family == "filled_factory":
            is_open = op == "full" and "dtype" not in kwargs and any(map(_may_be_a_float, [*args, *kwargs.values()]))
            return *self._filled_factory(args, kwargs), is_open
        if facts.family == "attention":
            args, kwargs = _without_unknown_mask(args, kwargs)
        if Trait.TAKES_SIZES in facts.traits:
            return *self._filled_sizes(op, args, kwargs), False
        for position, value in enumerate(args):
            if isinstance(value, Unknown) and not value.is_numeric and (need := needs.of_operand(op, position, args)):
                self.tensor(value, need)
        takes_tensors = args if facts.tensors or op == "einsum" else args[:1]
        for leaf in leaves(takes_tensors):
            self.guessed(leaf)
        return args, kwargs, False

    def _filled_sizes(self, op: str, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        facts = facts_of(op)
        is_factory = Trait.SETS_DTYPE in facts.traits and not op.startswith(("new_", "one_hot", "multinomial"))
        if op in VIEWS and any(isinstance(value, Tensor) for value in args):
            args = _with_one_size_open(self._run, args)
        tensors, sizes = ([], args) if is_factory else (args[:1], args[1:])
        takes_a_shape = facts.family in ("factory", "view") or op in ("expand", "repeat")
        use = "kernel" if facts.family == "pooling" else _USE_OF_ARGUMENTS.get(op, "")
        sizes = [self._sized(value, use, may_be_shape=takes_a_shape and len(sizes) == 1) for value in sizes]
        uses = {key: _USE_OF_ARGUMENTS.get(key, use) for key in kwargs if key != "dim"}
        named = {key: self._sized(kwargs[key], uses[key], may_be_shape=True) for key in uses}
        return [*map(self.guessed, tensors), *sizes], kwargs | named

    def _broadcast(self, value: Any, known: Tensor) -> Any:
        if not isinstance(value, Unknown):
            return value
        if value.is_numeric:
            return 1
        if value.cause.kind == "input":
            return self.tensor(value, needs.like(known) if known.dim() else needs.ANYTHING)
        return value

    def _sized(self, value: Any, use: str = "", may_be_shape: bool = False) -> Any:
        if isinstance(value, tuple | list):
            return [self._sized(item, use) for item in value]
        return self._run.as_size(value, use) if _is_a_size(value, may_be_shape) else value

    def _filled_factory(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Beside the shape, any value will do."""
        if not any(isinstance(value, tuple | list) for value in (*args, *kwargs.values())):
            return args, kwargs

        def filled(value: Any, number: int) -> Any:
            if isinstance(value, Unknown):
                return number
            return self._sized(value) if isinstance(value, tuple | list) else value

        is_low = len(args) > 1 and (is_whole(args[1]) or isinstance(args[1], Unknown))
        numbers = [0 if is_low else _ANY_LARGE, *[_ANY_LARGE] * len(args)]
        named = {key: filled(value, 0 if key == "low" else _ANY_LARGE) for key, value in kwargs.items()}
        return list(map(filled, args, numbers)), named

    def _joined(self, op: str, tensors: Any = None, dim: Any = 0, *_: Any, **options: Any) -> Any:
        """`cat` or `stack` of pieces of which only some are known, or whose number isn't."""
        run, dim = self._run, options.get("axis", dim)
        pieces = [tensors.typical()] if isinstance(tensors, Series) else leaves(tensors)
        pieces = kernels.concrete(run, pieces)
        known = [piece for piece in pieces if isinstance(piece, Tensor) and piece.shape != (0,)]
        new_axes = 1 if op == "stack" else 0
        rank = known[0].dim() + new_axes if known else 0
        if type(dim) is not int or not -rank <= dim < rank or not isinstance(tensors, Series | list | tuple):
            for piece in pieces:
                self.guessed(piece)
            return None
        shape: list[int] = [*sizes_of(known[0])]
        if op == "stack":
            shape.insert(dim % rank, run.as_size(run.length(tensors), "time"))
        else:
            shape[dim] = self.free_size()
        unknown = first_unknown(pieces)
        run.operations += 1
        guesses = [] if unknown is None else [self.made(unknown, [])]
        return blank(shape, known[0].dtype, all_marks([*known, *guesses]))


def _agrees(layout: Layout, unknown: Unknown) -> bool:
    form = unknown.form
    if is_whole(form.rank):
        return bool(len(layout) == form.rank)
    return all(-len(layout) <= position < len(layout) for position in form.axes)


def _may_be_a_float(value: Any) -> bool:
    return isinstance(value, Unknown) and not value.is_integer


def _picks_one_axis(part: Any) -> bool:
    return isinstance(part, slice) or is_number(part)


def _is_a_size(value: Any, may_be_shape: bool) -> bool:
    return isinstance(value, Unknown) and not isinstance(value, Spread) and (value.is_numeric or not may_be_shape)


def _without_unknown_mask(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Attention's arguments. An unknown mask is taken to fit."""
    mask = [None if isinstance(value, Unknown) else value for value in args[3:4]]
    flags = [value if kernels.is_known(value) else False for value in args[4:]]
    kwargs = {key: value for key, value in kwargs.items() if key != "attn_mask" or kernels.is_known(value)}
    return [*args[:3], *mask, *flags], kwargs


def _with_one_size_open(run: "Run", args: Args) -> Args:
    """A view's only unknown size is whatever is left."""
    sizes = list(args[1]) if len(args) == 2 and isinstance(args[1], tuple | list) else args[1:]
    unknown = [size for size in sizes if isinstance(size, Unknown)]
    is_open = len(unknown) == 1 and isinstance(unknown[0], Axis | Number) and unknown[0].cause.kind == "other"
    if not is_open or not all(size > 0 for size in sizes if is_whole(size)):
        return args
    return [args[0], [-1 if isinstance(size, Unknown) else size for size in sizes]]
