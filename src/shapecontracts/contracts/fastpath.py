"""Writes a contract's straight-line check.

The check can only say "yes". On anything else it raises, and the general path decides.
Only our own identifiers and the function's parameter names enter the source; all else is passed as constants.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..dims.expressions import OPERATIONS, Expr
from ..dims.matching import join
from ..dims.notation import Axis, Dims
from .codegen import Parameter, define, indented
from .general import is_size
from .nodes import Array, Each, Either, Entries, Every, Fields, Items, Node, Plain, arrays_in, is_checked
from .plan import ABSENT, Options, Plan, make_plan
from .tracing import CAN_COMPILE_CHECKS, may_hold, never_compiled_alone, steps_aside

RESULT = "_sc_result"
_INFIX = ("+", "-", "*", "/", "//", "%")
_MOST_NESTING = 12  # Python allows 20 nested blocks

# Prefixed, as a parameter may be called `len` or `type`.
HELPERS: dict[str, Any] = {
    "_sc_Miss": ValueError,  # the check can't say yes
    "_sc_Exception": Exception,
    "_sc_Tensor": torch.Tensor,
    "_sc_isinstance": isinstance,
    "_sc_getattr": getattr,
    "_sc_len": len,
    "_sc_int": int,
    "_sc_tuple": tuple,
    "_sc_is_size": never_compiled_alone(is_size),
    "_sc_join": never_compiled_alone(join),
    "_sc_holds": never_compiled_alone(may_hold),
    "_sc_steps_aside": steps_aside,
}


class CheckWriter:
    """Call `arguments`, then `sizes`, then `result`. `traced` writes the variant for torch.compile."""

    def __init__(self, plan: Plan, constants: dict[str, Any], traced: bool) -> None:
        self.plan = plan
        self.constants = constants
        self.traced = traced
        self.variables = {name: f"_sc_d{index}" for index, name in enumerate(plan.names)}
        self.bound: set[str] = set()
        self.maybe_bound: set[str] = set()  # their variables hold None until they are
        axes = [axis for array in plan.arrays() for axis in array.dims.axes]
        self.broadcast_spans = {axis.name for axis in axes if axis.variadic and axis.broadcast}
        self.lines: list[str] = []
        self.postponed: list[tuple[Axis, str]] = []
        self.depth = 0
        self.temporaries = 0
        self.device = "_sc_device"

    def arguments(self) -> list[str]:
        if self.traced and not CAN_COMPILE_CHECKS:
            return ["_sc_steps_aside()", f"{self.device} = None"]
        if self.plan.same_device:
            self._write(f"{self.device} = None")
        if self.plan.sizes:
            self._read_sizes()
        # Required tensors first, so that the rest compare with names that are surely bound.
        for name, node, default in sorted(self.plan.arguments, key=lambda a: not isinstance(a.node, Array)):
            if default is ABSENT:
                self._check(node, name)
            else:
                with self._block(f"if {name} is not {self._constant(default)}:"):
                    self._check(node, name)
        self._settle_postponed()
        return [f"{self.variables[name]} = None" for name in sorted(self.maybe_bound)] + self._take_lines()

    def sizes(self) -> str:
        """A tuple of what the arguments bound, in the order of the plan's names."""
        known = self.bound | self.maybe_bound
        items = [self.variables[name] if name in known else "None" for name in self.plan.names]
        return "(" + "".join(f"{item}, " for item in items) + ")"

    def result(self) -> list[str]:
        if self.traced and not CAN_COMPILE_CHECKS:
            return ["pass"]
        # The arguments' variables must stay as they are, for the general path to take over from.
        used = {axis.name for array in arrays_in(self.plan.result) for axis in array.dims.axes if axis.name}
        before = dict(self.variables)
        copied = sorted(name for name in used if name in self.maybe_bound or name in self.broadcast_spans)
        self.variables |= {name: f"{before[name]}r" for name in used if name in copied or name not in self.bound}
        inherited = self.bound | self.maybe_bound
        self._check(self.plan.result, RESULT)
        self._settle_postponed()
        preamble = [f"{self.variables[name]} = {before[name]}" for name in copied if name in inherited]
        preamble += [f"{self.variables[name]} = None" for name in sorted(self.maybe_bound - inherited)]
        return preamble + self._take_lines()

    def _take_lines(self) -> list[str]:
        lines, self.lines = self.lines, []
        return lines or ["pass"]

    def _write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def _miss_if(self, condition: str) -> None:
        self._write(f"if {condition}: raise _sc_Miss")

    @contextlib.contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._write(header)
        self.depth += 1
        written = len(self.lines)
        yield
        if len(self.lines) == written:
            self._write("pass")
        self.depth -= 1

    def _constant(self, value: object) -> str:
        if value is None:
            return "None"
        name = next((name for name, known in self.constants.items() if known is value), f"_sc_c{len(self.constants)}")
        self.constants[name] = value
        return name

    def _temporary(self) -> str:
        self.temporaries += 1
        return f"_sc_t{self.temporaries}"

    def _differ(self, one: str, other: str) -> str:
        return f"not _sc_holds({one} == {other})" if self.traced else f"{one} != {other}"

    def _is_instance(self, value: str, classes: tuple[type, ...]) -> str:
        if classes == (type(None),):
            return f"{value} is None"
        return f"_sc_isinstance({value}, {self._constant(classes[0] if len(classes) == 1 else classes)})"

    def _read_sizes(self) -> None:
        owner = self.plan.sizes[0]
        for attribute in self.plan.sizes[1:]:
            owner = f"_sc_getattr({owner}, {self._constant(attribute)})"
        self._write(f"_sc_owner = {owner}")
        for name, variable in self.variables.items():
            if not name.startswith("*"):
                self._write(f"{variable} = _sc_getattr(_sc_owner, {self._constant(name)}, None)")
                self._write(f"if {variable} is not None and not _sc_is_size({variable}): {variable} = None")
                self.maybe_bound.add(name)
            if name in self.plan.unbound:
                self._miss_if(f"{variable} is None")

    def _check(self, node: Node, value: str) -> None:
        if isinstance(node, Plain):
            if node.test is not None and not self.traced:
                self._miss_if(f"not ({self._passes(node, value)})")
        elif isinstance(node, Array):
            self._array(node, value)
        elif isinstance(node, Every):
            for part in node.parts:
                self._check(part, value)
        elif self.depth > _MOST_NESTING:
            self._write("raise _sc_Miss")
        elif isinstance(node, Either):
            self._either(node, value)
        elif isinstance(node, Items):
            self._items(node, value)
        elif isinstance(node, Each | Entries):
            self._elements(node, value)
        elif isinstance(node, Fields) and not node.stands_alone:
            self._fields(node, value)
        elif isinstance(node, Fields) and not self.traced and not any(array.dims.values for array in arrays_in(node)):
            self._write(f"{self._constant(_check_of_its_own(node))}({value})")
        else:
            self._write("raise _sc_Miss")

    def _passes(self, node: Plain, value: str) -> str:
        shortcut = f"{self._is_instance(value, node.classes)} or " if node.class_suffices else ""
        return f"{shortcut}{self._constant(node.test)}({value})"

    def _either(self, node: Either, value: str) -> None:
        """Commits to the first arm that looks right. If that is the wrong one, the general path backtracks."""
        plain = [arm for arm in node.arms if isinstance(arm, Plain)]
        shaped = [arm for arm in node.arms if not isinstance(arm, Plain)]
        if self.traced and not shaped:
            return
        by_class = [arm for arm in plain if arm.classes and (arm.class_suffices or self.traced or arm.test is None)]
        tests: list[tuple[str, Node | None]] = [(self._is_instance(value, arm.classes), None) for arm in by_class]
        # An arm that takes any tensor binds no names, so the others may not either.
        if len(by_class) == len(plain) or not any(issubclass(torch.Tensor, arm.classes or object) for arm in plain):
            tests += [(self._looks_like(arm, value, len(shaped) > 1), arm) for arm in shaped]
        if not self.traced:
            tests += [(f"{self._constant(arm.test)}({value})", None) for arm in plain if arm.test is not None]
        for index, (test, arm) in enumerate(tests):
            with self._block(f"{'elif' if index else 'if'} {test}:"):
                if arm is not None:
                    self._check(arm, value)
        self._write("else: raise _sc_Miss" if tests else "raise _sc_Miss")

    def _looks_like(self, arm: Node, value: str, has_rivals: bool) -> str:
        tests = [self._is_instance(value, arm.classes)] if arm.classes else []
        if has_rivals and isinstance(arm, Array) and arm.classes:
            if arm.dims.variadic_at is None:
                tests.append(f"_sc_len({value}.shape) == {len(arm.dims.axes)}")
            if arm.dtypes is not None:
                tests.append(self._has_dtype(arm, value))
        return " and ".join(tests) or "True"

    def _items(self, node: Items, value: str) -> None:
        too_few_or_many = f"_sc_len({value}) {'<' if node.leading_only else '!='} {len(node.items)}"
        self._miss_if(f"not {self._is_instance(value, node.classes)} or {too_few_or_many}")
        for index, item in enumerate(node.items):
            if is_checked(item):
                self._write(f"{(part := self._temporary())} = {value}[{index}]")
                self._check(item, part)

    def _elements(self, node: Each | Entries, value: str) -> None:
        # Only containers that looking into can't change.
        usual = (list, tuple) if isinstance(node, Each) else (dict,)
        classes = tuple(cls for cls in usual if issubclass(cls, node.classes)) or node.classes
        if not all(hasattr(cls, "__len__") for cls in classes):
            self._write("raise _sc_Miss")
            return
        self._miss_if(f"not {self._is_instance(value, classes)}")
        key, item = self._temporary(), self._temporary()
        if isinstance(node, Each):
            with self._block(f"for {item} in {value}:"):
                self._check(node.item, item)
        else:
            with self._block(f"for {key}, {item} in {value}.items():"):
                self._check(node.key, key)
                self._check(node.value, item)

    def _fields(self, node: Fields, value: str) -> None:
        if node.classes:
            self._miss_if(f"not {self._is_instance(value, (dict,) if node.by_key else node.classes)}")
        absent, mapping = self._constant(ABSENT), self._constant(dict)
        for field in node.fields:
            name, part = self._constant(field.name), self._temporary()
            by_key, by_attribute = f"{value}.get({name}, {absent})", f"_sc_getattr({value}, {name}, {absent})"
            if node.by_key is None:
                self._write(f"{part} = {by_key} if _sc_isinstance({value}, {mapping}) else {by_attribute}")
            else:
                self._write(f"{part} = {by_key if node.by_key else by_attribute}")
            conditions = []
            if field.may_be_absent:
                conditions.append(f"{part} is not {absent}")
            else:
                self._miss_if(f"{part} is {absent}")
            if field.may_be_none:
                conditions.append(f"{part} is not None")
            with self._block(f"if {' and '.join(conditions)}:") if conditions else contextlib.nullcontext():
                self._check(field.node, part)

    def _has_dtype(self, node: Array, value: str) -> str:
        assert node.dtypes is not None
        if not all(issubclass(cls, torch.Tensor) for cls in node.classes):
            return f"{self._constant(node.dtypes.accepts)}({value}.dtype)"
        if len(node.dtypes.of_torch) == 1:
            return f"{value}.dtype is {self._constant(*node.dtypes.of_torch)}"
        return f"{value}.dtype in {self._constant(node.dtypes.of_torch)}"

    def _array(self, node: Array, value: str) -> None:
        classes = node.classes or (torch.Tensor,)
        tests = [self._is_instance(value, classes), *([self._has_dtype(node, value)] if node.dtypes else [])]
        are_tensors = all(issubclass(cls, torch.Tensor) for cls in classes)
        if not are_tensors:
            tests += [f"_sc_isinstance({value}.shape, _sc_tuple)", f"{value}.dtype is not None"]
        self._miss_if(f"not ({' and '.join(tests)})")
        self._shape(node.dims, value)
        if self.plan.same_device:
            with self._block(f"if _sc_isinstance({value}, _sc_Tensor) and ({value}.ndim or not {value}.is_cpu):"):
                self._write(f"if {self.device} is None: {self.device} = {value}.device")
                self._write(f"elif {value}.device != {self.device}: raise _sc_Miss")

    def _shape(self, dims: Dims, value: str) -> None:
        """Unpacking checks the rank, and binds names at their first sight for free."""
        targets, to_compare = [], []
        for axis in dims.axes:
            name = axis.name
            is_new = name is not None and name not in self.bound and name not in self.maybe_bound
            if name and is_new and not self.depth and not axis.broadcast and name not in self.broadcast_spans:
                targets.append(self.variables[name])
                self.bound.add(name)
            else:
                targets.append(self._temporary())
                to_compare.append((axis, targets[-1]))
        if self.traced:
            rank = f"!= {len(targets)}" if dims.variadic_at is None else f"< {len(targets) - 1}"
            self._miss_if(f"_sc_len({value}.shape) {rank}")
        starred = [f"*{target}" if axis.variadic else target for axis, target in zip(dims.axes, targets, strict=True)]
        self._write(f"[{', '.join(starred)}] = {value}.shape")
        for axis, size in to_compare:
            if axis.expr is not None and not self.depth:
                self.postponed.append((axis, size))
            elif axis.name or axis.expr or axis.size is not None:
                self._compare(axis, size)

    def _settle_postponed(self) -> None:
        for axis, size in self.postponed:
            self._compare(axis, size)
        self.postponed = []

    def _compare(self, axis: Axis, size: str) -> None:
        if axis.name in self.broadcast_spans and axis.name:
            variable = self.variables[axis.name]
            self.maybe_bound.add(axis.name)
            self._write(f"{variable} = _sc_join({variable}, _sc_tuple({size}), {axis.broadcast}, _sc_holds)")
            self._miss_if(f"{variable} is None")
            return
        with self._block(f"if {self._differ(size, '1')}:") if axis.broadcast else contextlib.nullcontext():
            if axis.expr is not None:
                self._miss_if(self._differ(size, self._expression(axis.expr, in_braces=False)))
            elif axis.name is None:
                self._miss_if(self._differ(size, self._constant(axis.size)))
            else:
                self._compare_name(axis.name, size, axis.variadic)

    def _compare_name(self, name: str, size: str, is_span: bool) -> None:
        variable = self.variables[name]
        differ = self._differ(size, variable)
        if is_span and self.traced:
            differ = (
                f"_sc_join(_sc_join(None, _sc_tuple({variable}), False), _sc_tuple({size}), False, _sc_holds) is None"
            )
        if name in self.bound:
            self._miss_if(differ)
        else:
            self.maybe_bound.add(name)
            self._write(f"if {variable} is None: {variable} = {size}")
            self._write(f"elif {differ}: raise _sc_Miss")

    def _expression(self, expr: Expr, in_braces: bool) -> str:
        if expr.op == "number":
            return self._constant(expr.leaf)
        if expr.op == "name" and in_braces:
            # The parameter's own name, so that no text of a dim string enters the source.
            return self.plan.parameters[self.plan.parameters.index(expr.leaf)]
        if expr.op == "name":
            if expr.leaf not in self.bound:
                self._miss_if(f"{self.variables[expr.leaf]} is None" if expr.leaf in self.maybe_bound else "True")
            return self.variables[expr.leaf]
        if expr.op == "value":
            return self._whole_number(self._expression(expr.operands[0], in_braces=True))
        operands = [self._expression(operand, in_braces) for operand in expr.operands]
        if expr.op == "attribute":
            return f"_sc_getattr({operands[0]}, {self._constant(expr.leaf)})"
        if expr.op == "item":
            return f"{operands[0]}[{self._constant(expr.leaf)}]"
        if in_braces and expr.op != "len":
            operands = [self._whole_number(operand) for operand in operands]
        if expr.op in _INFIX:
            return f"({operands[0]} {expr.op} {operands[1]})"
        return f"{self._constant(OPERATIONS[expr.op])}({', '.join(operands)})"

    def _whole_number(self, source: str) -> str:
        self._write(f"{(value := self._temporary())} = {source}")
        self._miss_if(f"not _sc_isinstance({value}, _sc_int)")
        return value


def _check_of_its_own(record: Fields) -> Callable[[object], None]:
    """For a record whose names are not the call's."""
    parameters = {"record": Parameter("record", Parameter.POSITIONAL_ONLY)}
    hints = {"record": dataclasses.replace(record, stands_alone=False)}
    plan, namespace = make_plan(record.text, parameters, hints, Options(), names_may_come_later=True), dict(HELPERS)
    lines = CheckWriter(plan, namespace, traced=False).arguments()
    return never_compiled_alone(define(f"def check(record):\n    {indented(lines, 1)}\n", namespace, "check"))
