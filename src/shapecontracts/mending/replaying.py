"""Scenarios for a running program. Where its source leaves a value open, the program's own value stands in."""

import ast
import contextlib
import inspect
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..diagnose.calls import module_call
from ..edits.document import extent
from ..findings.finding import Place
from ..findings.frames import Call, Owner, Stack, owner_of
from ..findings.session import ExecutedCell, cells_before
from ..findings.sites import RunningSite, Site
from ..findings.source import definition_of, own_nodes, tree_of
from ..static.aides import Aide
from ..static.entries import Entry, start
from ..static.frames import Frame, Scope, Stop
from ..static.heap import MISSING
from ..static.marks import has_sure_dtype
from ..static.run import Run
from ..static.sizes.size import is_measured
from ..static.syntax.calls import run_function
from ..static.syntax.definitions import bare_function
from ..static.values.arrays import Array
from ..static.values.base import leaves
from ..static.values.instances import Instance
from ..static.values.unknown import Unknown
from .history import names_set_in, program_of
from .scenarios import Scenario, Version
from .witness import Witness

_MODULE = "<module>"  # as a qualified name, since IPython 7 gives a cell another plain one


def scenarios_for(stack: Stack) -> Iterator["_Replay"]:
    """From the widest to the narrowest: the script, the function that runs the step, and the model alone."""
    mains = [at for at, call in enumerate(stack) if _is_main(call.frame)]
    stack = stack[mains[-1] :] if mains else stack  # a launcher may have started the script
    users = [call for call in stack if owner_of(call.frame.f_code.co_filename) is Owner.USER]
    models = [at for at, call in enumerate(stack) if module_call(call.frame)]
    drivers = [call for call in users if not models or call in stack[: models[0]]]
    if drivers and (earlier := cells_before(drivers[0].frame.f_code.co_filename)) and _is_main(drivers[0].frame):
        yield _FromCells(earlier, users, drivers, takes_other_shapes=False)
        yield _FromCells(earlier, users, drivers, takes_other_shapes=True)
    elif drivers:
        yield _FromFrame(users, drivers, takes_other_shapes=False)
    for first in dict.fromkeys(drivers[-2:]):
        yield _FromFrame(users, drivers[drivers.index(first) :], takes_other_shapes=True)
    if models and users:
        yield _FromModel(users, stack[models[0]].frame)


def _is_main(frame: FrameType) -> bool:
    return frame.f_code.co_qualname == _MODULE and frame.f_globals.get("__name__") == "__main__"


class _Replay(Scenario, Aide):
    """`takes_other_shapes`: the program's value also stands in where the source gives another, as for a later batch."""

    is_of_a_real_run = True
    has_run_long = False  # the program's layers have been through many steps
    _runs_the_file = False  # from its top, in place of `_replay`

    def __init__(self, path: str, users: Stack, drivers: Stack, takes_other_shapes: bool = True) -> None:
        super().__init__(path)
        self._takes_other_shapes = takes_other_shapes
        self._globals = {call.frame.f_code.co_filename: call.frame.f_globals for call in users}
        self._drivers = {_name_of(call.frame): (call.frame, _last_stores(call)) for call in drivers}
        self._lines = [RunningSite(*call).place() for call in users[-1:]]
        self._taken: set[tuple[str, str]] = set()
        self.is_whole = bool(drivers) and _is_main(drivers[0].frame)

    def start(self, run: Run, version: Version, batch: int | None) -> None:
        self._witness, self._version = Witness(run, version, batch), version
        self._is_baseline = not version.contents and batch is None
        run.aides = [self, *run.aides]
        run.watcher.calls.has_run_before = lambda module: self.has_run_long
        start(run, Entry(), None if self._runs_the_file else self._replay)

    def _replay(self, run: Run) -> None:
        raise NotImplementedError

    def ignores_handlers(self, run: Run) -> bool:
        """The program has shown the error that it caught on its way, so that one is no probing."""
        running = {Site(frame.source.path, frame.node).place() for frame in run.frames if frame.node}
        return not running.isdisjoint(map(self._version.moved, self._lines))

    def looked_up(self, run: Run, scope: Scope, name: str, value: Any) -> Any:
        known = self._globals.get(scope.source.path) or next(iter(self._globals.values()))
        is_open = value is MISSING or (isinstance(value, Unknown) and not scope.is_script)
        is_not_yet_set = scope.is_script and "__file__" in known and name in scope.source.bindings()
        if not is_open or is_not_yet_set or name not in known or name.startswith("__"):
            return value
        self.is_whole = False
        scope.names[name] = self._witness.value(known[name])
        return scope.names[name]

    def stored(self, run: Run, name: str, value: Any) -> Any:
        """The baseline decides which variables take the program's value, so that every trial has the same ones."""
        function = run.frame.function
        key = f"{run.frame.source.path}:{function.name if function else _MODULE}"
        frame, stores = self._drivers.get(key, (None, {}))
        if frame is None or name not in stores or name not in frame.f_locals:
            return value
        first, last = (self._version.moved(Place(run.frame.source.path, line)).line for line in stores[name])
        if not first <= getattr(run.frame.node, "lineno", 0) <= last:
            return value
        known = run.current(value)
        may_take = self._is_baseline and (self._takes_other_shapes or _is_open(run, known))
        live = frame.f_locals[name]
        is_a_later_count = type(live) in (int, bool) and type(known) is type(live) and known != live
        if may_take and (is_a_later_count or _differs(known, live)) and not self._witness.is_opaque(live):
            self._taken.add((key, name))
            self.is_whole = False
        if (key, name) not in self._taken:
            return value
        taken = self._witness.value(live)
        run.has_one_batch_size |= any(isinstance(leaf, Tensor) for leaf in leaves(taken))
        return taken


class _FromFrame(_Replay):
    """A module's or a cell's own code, or a function with the arguments that it has."""

    def __init__(self, users: Stack, drivers: Stack, takes_other_shapes: bool) -> None:
        self._frame = drivers[0].frame
        super().__init__(self._frame.f_code.co_filename, users, drivers, takes_other_shapes)
        self._runs_the_file = self._frame.f_code.co_qualname == _MODULE

    def _replay(self, run: Run) -> None:
        code, variables = self._frame.f_code, self._frame.f_locals
        if found := self._witness.node_of(code):
            node, scope = found
            free = {name: variables[name] for name in code.co_freevars if name in variables}
            outer = self._witness.enclosed(scope, free)
            listed = inspect.getargs(code)
            names = filter(None, (*listed.args, listed.varargs, listed.varkw))
            arguments = {name: self._witness.value(variables.get(name)) for name in names}
            run_function(run, bare_function(run, node, outer)[0], arguments)


class _FromCells(_Replay):
    """A notebook's cells as one program, up to the running one."""

    def __init__(self, earlier: list[ExecutedCell], users: Stack, drivers: Stack, takes_other_shapes: bool) -> None:
        frame = drivers[0].frame
        super().__init__(frame.f_code.co_filename, users, drivers, takes_other_shapes)
        self._cells = program_of(self.path, earlier)
        set_later = set(_last_stores(drivers[0]))
        for cell in reversed(earlier):
            stores = _stores_in(tree_of(cell.path), math.inf)
            own = {name: lines for name, lines in stores.items() if name not in set_later}
            self._drivers[f"{cell.path}:{_MODULE}"] = frame, own
            set_later |= names_set_in(cell.path)

    def _replay(self, run: Run) -> None:
        shared = run.frame.scope.names
        for cell in [*self._cells, ExecutedCell(self.path, has_failed=False)]:
            if source := run.project.source_if_readable(cell.path):
                scope = run.modules[source] = Scope(source, names=shared, is_script=True, is_cell=True)
                run.frames[0] = Frame(scope, source, born=-1)
                if cell.has_failed:  # it has set some of its variables, and its failure is not the one in question
                    with run.doubting(), contextlib.suppress(Stop):
                        run.execute(source.tree.body)
                else:
                    run.execute(source.tree.body)


class FromLine(_Replay):
    """The failing expression alone, with the values that its variables have. It is too little for a trial."""

    has_run_long = True

    def __init__(self, call: Call) -> None:
        super().__init__(call.frame.f_code.co_filename, [call], [])
        self._call = call

    def _replay(self, run: Run) -> None:
        written, variables = RunningSite(*self._call).node(), self._call.frame.f_locals
        same = [node for node in ast.walk(run.source.tree) if written and _is_same_node(node, written)]
        stores = [node for node in ast.walk(run.source.tree) if same and same[0] in getattr(node, "targets", ())]
        for node in (stores or same)[:1]:
            used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            scope = self._witness.enclosed(run.scope_of(run.source), {n: variables[n] for n in used if n in variables})
            if isinstance(model := scope.names.get("self"), nn.Module):  # so that messages give its layers' paths
                run.watcher.calls.push(model, (), {})
            with run.within(Frame(scope, run.source)):
                if isinstance(node, ast.expr):
                    run.evaluate(node)
                elif isinstance(node, ast.stmt):  # such as `x += y`
                    run.execute([node])


def _is_same_node(one: ast.AST, other: ast.AST) -> bool:
    """They may be from two parses of the file."""
    return type(one) is type(other) and extent(one) == extent(other)


class _FromModel(_Replay):
    """The outermost call of a module, with the arguments that it has."""

    def __init__(self, users: Stack, frame: FrameType) -> None:
        super().__init__(users[-1].frame.f_code.co_filename, users, [])
        self._frame = frame

    def _replay(self, run: Run) -> None:
        module, args, kwargs = map(self._witness.value, module_call(self._frame) or ())
        run.call(module, list(args), dict(kwargs))


def _name_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_code.co_qualname.rpartition('<locals>.')[2]}"


def _last_stores(call: Call) -> dict[str, tuple[int, int]]:
    """For each variable, the lines of the statement that has given it the value which it has now."""
    code = call.frame.f_code
    scope = tree_of(code.co_filename) if code.co_qualname == _MODULE else definition_of(code)
    return _stores_in(scope, RunningSite(*call).place().line)


def _stores_in(scope: ast.AST | None, now: float) -> dict[str, tuple[int, int]]:
    stores: dict[str, tuple[int, int]] = {}
    for node in own_nodes(scope) if scope else ():
        if isinstance(node, ast.For):
            targets, end = [node.target], node.iter.end_lineno or node.lineno
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            end = node.end_lineno or node.lineno
        else:
            continue
        names = (part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name))
        stores |= {name.id: (node.lineno, end) for name in names if end < now and isinstance(name.ctx, ast.Store)}
    return stores


def _is_open(run: Run, known: Any) -> bool:
    """Whether the checker has had to guess some of it."""
    if isinstance(known, nn.Module):
        return any(size in run.probe.sizes.values() for shape in _weight_shapes(known) for size in shape)
    if isinstance(known, Tensor | Array):
        tensor = known if isinstance(known, Tensor) else known.tensor
        return any(size in run.probe.sizes.values() for size in tensor.shape)
    parts = list(known.attributes.values()) if type(known) is Instance else list(leaves(known))
    if len(parts) == 1 and parts[0] is known:
        return isinstance(known, Unknown) or is_measured(known)
    return any(_is_open(run, part) for part in map(run.current, parts) if type(part) is not Instance)


def _weight_shapes(model: nn.Module) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in model.parameters() if not is_lazy(weight)]


def _differs(known: Any, live: Any) -> bool:
    """Whether the checker's value falls short of the program's in what decides shapes."""
    if isinstance(known, nn.Module) and isinstance(live, nn.Module):
        return _weight_shapes(known) != _weight_shapes(live)
    if isinstance(known, Tensor) and isinstance(live, Tensor):
        return (known.shape, known.dtype) != (live.shape, live.dtype) or not has_sure_dtype(known)
    if isinstance(known, Array):
        return bool(known.tensor.shape != getattr(live, "shape", None))
    if type(known) is Instance:
        own = getattr(live, "__dict__", {})
        shared = {name: part for name, part in known.attributes.items() if name in own and type(part) is not Instance}
        return any(_differs(part, own[name]) for name, part in shared.items())
    if type(known) in (list, tuple, dict):
        parts, own = list(leaves(known)), list(leaves(live))
        return len(parts) != len(own) or any(map(_differs, parts, own))
    return isinstance(known, Unknown) or (is_measured(known) and known != live)
