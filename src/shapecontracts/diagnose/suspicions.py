"""Asks the silent rules about operations that have succeeded."""

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..findings.finding import Place
from ..findings.frames import outward
from ..findings.sites import Site
from ..rules import silent
from ..rules.facts import CLASS_LOSSES, REGRESSION_LOSSES, VIEWS
from ..rules.operation import Diagnosis, Operation, Rule
from .builds import built_site, written_argument
from .operations import Op
from .records import Record
from .refusals import Scene
from .reporting import Case
from .spelling import spelled

RUN_ALONG_AN_AXIS = (nn.RNNBase, nn.MultiheadAttention)
WATCHED = frozenset({"linear", *VIEWS, *CLASS_LOSSES, *REGRESSION_LOSSES})
SOFTMAXES = ("softmax", "log_softmax")
_READ_ROWS = ("gather", "argmax", "max", "sum")  # along the classes. Categorical starts with such a sum


def _outer_broadcast(operation: Operation) -> Diagnosis | None:
    return silent.outer_broadcast(*operation.operands()[:2])


def _names_misaligned(operation: Operation) -> Diagnosis | None:
    return silent.names_misaligned(*operation.operands()[:2])


def _changed_batch(operation: Operation) -> Diagnosis | None:
    return silent.changed_batch(operation.operands()[0])


def _is_in_categorical() -> bool:
    return any(frame.f_code is torch.distributions.Categorical.__init__.__code__ for frame in outward(sys._getframe(1)))


def _may_be_related(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Where no history says whether a tensor is set against itself."""
    are_both_computed = one.grad_fn is not None and other.grad_fn is not None
    return are_both_computed or one.untyped_storage() is other.untyped_storage()


def _has_one_output_for_good(case: Case) -> bool:
    """With `nn.Linear(d, 1)`. A number of experts or heads that is set to 1 makes a softmax idle, not wrong."""
    diagnosis = case.diagnosis()
    layer = diagnosis.remedy.causes[0].layer if diagnosis and diagnosis.remedy else None
    site = built_site(layer, case.site) if layer else None
    if layer is None or site is None:
        return False
    written = (written_argument(site, layer.module, name) for name in ("out_features", "out_channels"))
    return any(isinstance(argument, ast.Constant) for argument in written)


class Suspicions:
    """`locate` gives the running line, or None where that isn't the user's to edit."""

    def __init__(self, scene: Scene, locate: Callable[[], Site | None], seen: set[Place]) -> None:
        self._scene = scene
        self._locate = locate
        self._seen = seen
        self.pending: list[Case] = []

    def forget_lines(self) -> None:
        self._seen.clear()

    def _suspect(self, rule: Rule, operation: Operation | None) -> Case | None:
        site = self._locate() if operation and rule(operation) else None
        return Case(rule, operation, site) if site and operation else None

    def confirm(self, suspicion: Case | None) -> None:
        """Reading the source is slow, so it is done once for each line."""
        if suspicion is None or suspicion.site is None or suspicion.site.place() in self._seen:
            return
        rule, operation, site = suspicion.rule, suspicion.operation, suspicion.site
        self._seen.add(site.place())
        written = spelled(operation, site)
        if rule(written):
            self.pending.append(Case(rule, written, site, "warning"))

    def warn_once(self, case: Case) -> None:
        if case.site is not None and case.site.place() not in self._seen:
            self._seen.add(case.site.place())
            self.pending.append(case._replace(severity="warning"))

    def at_broadcast(self, op: Op, args: Any, kwargs: Any, records: Sequence[Record], tensors: Any) -> Case | None:
        """For two tensors of different ranks. What it returns waits for a reduction."""
        small, large = sorted(records[:2], key=lambda record: len(record.shape))
        if small.is_unwatched and _may_be_related(*tensors[:2]):
            return None
        if small.scope and small.scope == large.scope and small.names != large.names[-len(small.names) :]:
            self.confirm(self._suspect(_names_misaligned, self._scene.operation(op, args, kwargs)))
        if len(small.shape) == 1 and large.shape == (*small.shape, 1) and large.kind != "column":
            return self._suspect(_outer_broadcast, self._scene.operation(op, args, kwargs))
        if small.shape and small.shape[0] == large.shape[0] and large.shape[-len(small.shape)] == 1:
            return self._suspect(silent.batch_against_itself, self._scene.operation(op, args, kwargs))
        return None

    def at_softmax(self, op: Op, args: Any, kwargs: Any, source: Record) -> Case | None:
        """What it returns waits for `at_use_of_scores`."""
        dim = args[1] if len(args) > 1 else kwargs.get("dim")
        if not isinstance(dim, int) or not source.shape:
            return None
        if source.shape[dim] == 1:
            case = self._suspect(silent.softmax_of_one, self._scene.operation(op, args, kwargs))
            if case and case.site and case.site.place() not in self._seen:
                self.confirm(case if _has_one_output_for_good(case) else None)
                self._seen.add(case.site.place())
        if len(source.shape) == 2 and dim in (0, -2):
            return self._suspect(silent.softmax_over_batch, self._scene.operation(op, args, kwargs))
        return None

    def at_use_of_scores(self, op: Op, args: Any, kwargs: Any, source: Record) -> None:
        """Weights over instances are multiplied with their features, and never read row by row."""
        dim = args[1] if len(args) > 1 else kwargs.get("dim")
        reads_rows = op.name in _READ_ROWS and isinstance(dim, int) and dim in (1, -1)
        if op.name == "sum" and not _is_in_categorical():
            return
        if reads_rows or op.name in (*CLASS_LOSSES, "multinomial"):
            self.confirm(source.over_batch)

    def at_operation(self, op: Op, args: Any, kwargs: Any, source: Record, result: torch.Tensor) -> None:
        """For the operations in WATCHED."""
        rule: Rule | None = None
        step = source.trail[-1]
        if op.name in REGRESSION_LOSSES:
            target = args[1] if len(args) > 1 else kwargs["target"]
            self.confirm(source.suspicion or self._scene.records.of(target).suspicion)
            rule = silent.loss_broadcast if target.shape != source.shape else None
        elif op.name in VIEWS:
            after = tuple(result.shape)
            if source.kind == "attended" and silent.merges_heads_unmoved(source.shape, after):
                rule = lambda operation: silent.merged_heads(operation.operands()[0], after)  # noqa: E731
            elif silent.channels_moved(source.shape, after) and not source.is_unwatched:
                rule = lambda operation: silent.scrambled_image(operation.operands()[0], after)  # noqa: E731
        elif step.op in VIEWS and step.site and step.settings:
            if silent.cuts_across_samples(step.before, step.before_kind, step.settings) and self._locate():
                self.confirm(Case(_changed_batch, self._scene.operation(op, args, kwargs), step.site))
        if rule is not None:
            self.confirm(self._suspect(rule, self._scene.operation(op, args, kwargs)))

    def at_sequence_layer(self, x: object) -> None:
        record = self._scene.records.get(x)
        if record is not None and any(record.names):
            self.confirm(self._suspect(silent.batch_as_time, self._scene.layer_operation()))
