"""Makes a sampled call again, on a copy of all that it can reach, with fake tensors if it allows."""

import contextlib
import inspect
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ...dryrun.isolation import isolated
from ...dryrun.standins import Unsafe
from ...dryrun.world import World
from ...rules.fakes import Fakes
from ..observing.frames import id_of
from ..observing.recorder import Recorder
from ..observing.samples import Call, Kept, Sample, invoke, mapped
from ..reading import globals_in, words_in
from ..rows import FunctionId, Row, entries_of
from .changes import Change, arguments_for
from .fence import Stopped, has_read_files
from .onlooker import Label, Onlooker
from .operations import Operations
from .settings import Setting, Walker

T = TypeVar("T")

_SECONDS_FOR_A_CALL = 20
_SECONDS_FOR_A_SAMPLE = 60  # of work, so that a busy machine gives the same hints
_MOST_CALLS = 400
_MOST_OPERATIONS = 4000
_MOST_BUILDING_OPERATIONS = 20_000
_SLOWEST_REBUILT = 30  # seconds
_MOST_REAL_ELEMENTS = 2**24


@dataclass(eq=False)
class Trial:
    """A replay that came to its end."""

    change: Change
    row: Row
    rows: dict[tuple[FunctionId, int], Row]  # with those of the calls inside
    labels: dict[Label, int]
    operations: int
    has_read_files: bool
    outside_sizes: set[int]  # of the tensors that were copied, and not made anew


class Replayer:
    def __init__(self, sample: Sample, recorder: Recorder, fakes: Fakes) -> None:
        self.sample = sample
        self.fakes: Fakes | None = fakes
        self.codes: dict[int, CodeType] = {id(sample.call.code): sample.call.code}  # all that have run
        self.failure: BaseException | None = None  # the last one
        self.most_operations = _MOST_OPERATIONS
        self._recorder = recorder
        self._function = sample.call.function()
        self._deadline = time.thread_time() + _SECONDS_FOR_A_SAMPLE
        self._calls = 0
        self._most_elements = max((_elements(part) for _, part in sample.parts()), default=0)
        self._outside: list[torch.Size] = []

    @property
    def is_spent(self) -> bool:
        return self._calls >= _MOST_CALLS or time.thread_time() > self._deadline

    @property
    def can_be_real(self) -> bool:
        return max(self._most_elements, sum(shape.numel() for shape in self._outside)) <= _MOST_REAL_ELEMENTS

    def construction(self, value: object) -> Call | None:
        call = self._recorder.construction_of(value)
        return call if call and call.seconds < _SLOWEST_REBUILT else None

    def first_working(self, changes: Iterable[Change], accepts: Callable[[Trial], bool] = bool) -> Trial | None:
        """A call that fails leaves little behind, so the next one gets the same copy."""
        for _, group in itertools.groupby(changes, lambda change: change.stage):
            first = next(group)
            with self._noting_failure(), self._stage(first) as world:
                for change in itertools.chain([first], group):
                    if self.is_spent:
                        return None
                    with self._noting_failure():
                        if accepts(trial := self._call(world, change)):
                            return trial
        return None

    def walk_settings(self, walker: Walker, is_rebuilt: bool, world: World | None) -> None:
        """All but the constructors' arguments: the globals that the code spells, and the fields of its arguments."""
        for code in list(self.codes.values()):
            if history := self._recorder.histories.get(id_of(code)):
                namespace = world.own_globals(history.namespace) if world else history.namespace
                walker.variables(namespace, globals_in(code))
        for path, part in self.sample.parts():
            is_varied_otherwise = isinstance(part, Kept | int) or (is_rebuilt and part is self.sample.owner)
            if not is_varied_otherwise and entries_of(part, len(path) - 1) is None:
                twin = world.value(part) if world else part
                walker.argument(twin, is_handed_in=part is not self.sample.owner)
        function = world.value(self._function) if world else self._function
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in self.sample.call.free_variables:
                cell.cell_contents = walker.value(name, cell.cell_contents)

    def walker(self, visit: Callable[[Setting], Any]) -> Walker:
        return Walker(visit, self.words(), self.sample.row.sizes())

    def gathered(self, read: Callable[[CodeType], Iterable[T]]) -> set[T]:
        """What `read` finds in any of the functions that have run."""
        return set[T]().union(*map(read, self.codes.values()))

    def words(self) -> set[str]:
        return self.gathered(words_in)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except Unsafe:
            self.failure = Stopped("it uses something that can't be copied")
        except BaseException as error:
            self.failure = error.with_traceback(None)

    @contextlib.contextmanager
    def _stage(self, change: Change) -> Iterator[World]:
        owner, self._outside = self.sample.owner, []
        has_read_files()  # so that earlier reads don't count
        layers = owner if isinstance(owner, nn.Module) else nn.Module()
        with isolated(layers, self._converted, lends_arrays=True) as world, torch.inference_mode(False):

            def visit(setting: Setting) -> Any:
                return change.settings.get(setting, setting.value)

            if change.settings:
                self.walk_settings(self.walker(visit), change.is_rebuilt, world)
            twin = self._rebuilt(owner, world, self.walker(visit)) if change.is_rebuilt else world.value(owner)
            if self.sample.is_training is not None:
                is_training = self.sample.is_training != change.flips_training
                if twin.training != is_training:
                    twin.train(is_training)
            yield world

    def _converted(self, tensor: Tensor) -> Tensor:
        self._outside.append(tensor.shape)
        if self.fakes and tensor.layout is torch.strided:
            return self.fakes.strided(tensor.shape, tensor.stride(), tensor.dtype)
        if not self.can_be_real:
            raise Stopped("it reads the values of its tensors, and is too large for a real run")
        return tensor.detach().to("cpu", copy=True)

    def _rebuilt(self, original: Any, world: World, walker: Walker) -> Any:
        """By its constructor, as are the layers that were handed to that."""
        call = self.construction(original)
        if call is None or world.has_twin(original):
            return world.value(original)

        def twin_of(part: Any, _: object) -> Any:
            return self._rebuilt(part, world, walker) if isinstance(part, nn.Module) else world.value(part)

        given = {name: walker.value(name, mapped(value, (name,), twin_of)) for name, value in call.arguments.items()}
        twin = world.pair(original, object.__new__(world.value(type(original))))
        with self._running(_MOST_BUILDING_OPERATIONS), _default_dtype_of(original):
            invoke(world.value(call.function()), {call.code.co_varnames[0]: twin, **given})
        return twin

    def _call(self, world: World, change: Change) -> Trial:
        self._calls += 1
        arguments = arguments_for(self.sample, change, self.fakes, world.value)
        function = world.value(self._function)
        with self._running(self.most_operations, change.zeroed > 0) as (onlooker, operations):
            result = invoke(function, arguments)
            if inspect.isgenerator(result):
                next(result)
            elif inspect.iscoroutine(result):
                with contextlib.suppress(StopIteration):
                    while result.send(None) is None:  # any other value would be waited for
                        pass
        row = onlooker.rows[id_of(self.sample.call.code), 0]
        outside_sizes = {size for shape in self._outside for size in shape}
        return Trial(change, row, onlooker.rows, onlooker.labels, operations.count, has_read_files(), outside_sizes)

    @contextlib.contextmanager
    def _running(self, most_operations: int, thins_masks: bool = False) -> Iterator[tuple[Onlooker, Operations]]:
        onlooker = Onlooker(_SECONDS_FOR_A_CALL)
        operations = Operations(most_operations, "grad" in self.words(), thins_masks, onlooker.look_at_operation)
        kernels = self.fakes.active() if self.fakes else contextlib.nullcontext()
        try:
            with kernels, torch.set_grad_enabled(self.sample.has_gradients), operations, onlooker.looking():
                yield onlooker, operations
        finally:
            self.codes |= onlooker.codes
            self._most_elements = max(self._most_elements, operations.most_elements)


def _elements(part: object) -> int:
    return torch.Size(part.shape).numel() if isinstance(part, Kept) else 0


@contextlib.contextmanager
def _default_dtype_of(original: object) -> Iterator[None]:
    """The program may have cast the model after building it."""
    weights = original.parameters() if isinstance(original, nn.Module) else ()
    before = torch.get_default_dtype()
    torch.set_default_dtype(next((weight.dtype for weight in weights if weight.is_floating_point()), before))
    try:
        yield
    finally:
        torch.set_default_dtype(before)
