"""The watcher that `explain` has, told where the interpreter is."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..diagnose.gates import listening
from ..diagnose.modes import no_modes
from ..diagnose.operations import Op, op_of
from ..diagnose.reporting import Case
from ..diagnose.watcher import Watcher, tensors_in
from ..findings.finding import Place
from ..findings.sites import Site
from ..rules.facts import RECURRENT, facts_of
from .marks import all_marks, marked, marks_after, may_be, set_terms, terms_on, wanted_dtypes
from .shortcuts import remembered

if TYPE_CHECKING:
    from .run import Run

STEPS_PER_OPERATION = 20


class _NeverSeen(set[Place]):
    """The run itself tells which failures are new, as one in doubted code must not hide a later one."""

    def add(self, place: Place) -> None:
        pass


def _pairs_everything(tensors: Sequence[Tensor]) -> bool:
    """As (n,) and (1, n) do with (n, 1)."""
    if len(tensors) < 2:
        return False
    pairs = list(zip_longest(reversed(tensors[0].shape), reversed(tensors[1].shape), fillvalue=1))
    return any(one > 1 and other == 1 and (other, one) in pairs for one, other in pairs)


class StaticWatcher(Watcher):
    def __init__(self, run: "Run") -> None:
        super().__init__(lambda finding: None, on_fakes=True, seen=_NeverSeen())
        self.run = run
        self.refusal: Case | None = None  # behind the exception that is on its way up
        self.warnings: list[Case] = []
        self.floats_are_open = False  # as under autocast: no float is blamed for its width
        self.is_in_library = False
        self._is_on = False

    def listening(self) -> contextlib.AbstractContextManager[None]:
        return listening(self)

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        """Only the checked program's operations are watched, and not the interpreter's own."""
        if self._is_on:
            yield
            return
        self._is_on = True
        try:
            with self:
                yield
        finally:
            self._is_on = False

    def locate(self) -> Site | None:
        return self.run.site()

    def locate_editable(self) -> Site | None:
        return None if self.is_in_library else self.run.site()

    def explain(self, error: BaseException, find: Callable[[], Case | None]) -> None:
        if self.refusal is None and isinstance(error, Exception):
            # A rule may be handed arguments of any kind, which torch has already refused as such.
            with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError), no_modes():
                self.refusal = self.scene.in_users_terms(find(), self.locate)

    def give_warning(self, case: Case) -> None:
        self.warnings.append(case)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = op_of(func), kwargs or {}
        tensors = tensors_in(args, kwargs)
        is_marked = bool(all_marks(tensors))
        if is_marked or self.floats_are_open:
            args, kwargs = self._conformed(op, args, kwargs)
        result = super().__torch_function__(func, types, args, kwargs)
        outputs = [item for item in (result if isinstance(result, tuple) else (result,)) if isinstance(item, Tensor)]
        if outputs:
            self.run.spend(STEPS_PER_OPERATION)
        if outputs and self.run.sights:
            with no_modes():
                self.run.sights.follower.follow(op.name, args, kwargs, tensors_in(args, kwargs), result)
        if op.broadcasts and self.run.aides and _pairs_everything(tensors):
            self.run.log.paired_at.add(self.run.site().place())
        if is_marked:
            has_dtype = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
            for output in outputs:
                if not any(output is tensor for tensor in tensors):
                    marked(output, marks_after(op.name, tensors, has_dtype))
        return result

    def _conformed(self, op: Op, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """A tensor whose dtype is a guess gets the one that the operation needs."""
        ordered = dict.fromkeys(facts_of(op.name).tensors) | kwargs
        tensors = [value for value in (*args, *ordered.values()) if isinstance(value, Tensor)]
        wanted = wanted_dtypes(op.name, tensors) if tensors else []
        casts = {id(tensor): self.cast(tensor, dtype) for tensor, dtype in zip(tensors, wanted, strict=False) if dtype}
        return tuple(casts.get(id(v), v) for v in args), {key: casts.get(id(v), v) for key, v in kwargs.items()}

    def cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """The tensor with this dtype, if the real one may have it."""
        is_open = self.floats_are_open and dtype.is_floating_point and tensor.dtype.is_floating_point
        if dtype == tensor.dtype or not (is_open or may_be(tensor, dtype)):
            return tensor
        with no_modes():
            converted = marked(tensor.to(dtype), all_marks([tensor]))
            set_terms(converted, terms_on(tensor))
            self.records.set(converted, self.records.of(tensor))
        return converted

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.in_place and facts_of(op.name).family == "fill":  # it changes no shape, and is slow on fakes
            return args[0] if args else kwargs["tensor"]
        if op.name in RECURRENT and len(args) == 9 and isinstance(args[-1], bool):  # fakes would take every step
            is_batch_first = args[-1]
            first_step = args[0].narrow(1 if is_batch_first else 0, 0, 1)
            output, *state = func(first_step, *args[1:], **kwargs)
            return output.new_empty((*args[0].shape[:2], output.shape[2])), *state
        if op.in_place or op.name == "setitem" or "out" in kwargs:
            return func(*args, **kwargs)
        return remembered(self.run.fakes, func, args, kwargs)
