"""Asks the silent rules about operations that have succeeded."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..findings.finding import Place
from ..findings.sites import Site
from ..rules import silent
from ..rules.facts import CLASS_LOSSES, REGRESSION_LOSSES, VIEWS
from ..rules.operation import Diagnosis, Operation, Rule
from .operations import Op
from .records import Record
from .refusals import Scene
from .reporting import Case
from .spelling import spelled

RUN_ALONG_AN_AXIS = (nn.RNNBase, nn.MultiheadAttention)
WATCHED = frozenset({"linear", *VIEWS, *CLASS_LOSSES, *REGRESSION_LOSSES})


def _outer_broadcast(operation: Operation) -> Diagnosis | None:
    return silent.outer_broadcast(*operation.operands()[:2])


def _names_misaligned(operation: Operation) -> Diagnosis | None:
    return silent.names_misaligned(*operation.operands()[:2])


def _changed_batch(operation: Operation) -> Diagnosis | None:
    return silent.changed_batch(operation.operands()[0])


class Suspicions:
    """`locate` gives the running line, or None where that isn't the user's to edit."""

    def __init__(self, scene: Scene, locate: Callable[[], Site | None], seen: set[Place]) -> None:
        self._scene = scene
        self._locate = locate
        self._seen = seen
        self.pending: list[Case] = []

    def _suspect(self, rule: Rule, operation: Operation | None) -> Case | None:
        site = self._locate() if operation and rule(operation) else None
        return Case(rule, operation, site) if site and operation else None

    def confirm(self, suspicion: Case | None) -> None:
        """Reading the source is slow, so it is done once for each line."""
        if suspicion is None or suspicion.site is None or suspicion.site.place() in self._seen:
            return
        rule, operation, site = suspicion.rule, suspicion.operation, suspicion.site
        self._seen.add(site.place())
        written = spelled(operation, site.node(), through_layer=operation.layer is not None)
        if rule(written):
            self.pending.append(Case(rule, written, site, "warning"))

    def at_broadcast(self, op: Op, args: Any, kwargs: Any, records: Sequence[Record]) -> Case | None:
        """For two tensors of different ranks. What it returns waits for a reduction."""
        small, large = sorted(records[:2], key=lambda record: len(record.shape))
        if small.scope and small.scope == large.scope and small.names != large.names[-len(small.names) :]:
            self.confirm(self._suspect(_names_misaligned, self._scene.operation(op, args, kwargs)))
        if len(small.shape) == 1 and large.shape == (*small.shape, 1) and large.kind != "column":
            return self._suspect(_outer_broadcast, self._scene.operation(op, args, kwargs))
        return None

    def at_operation(self, op: Op, args: Any, kwargs: Any, source: Record, result: torch.Tensor) -> None:
        """For the operations in WATCHED."""
        rule: Rule | None = None
        step = source.trail[-1]
        if op.name in REGRESSION_LOSSES:
            target = args[1] if len(args) > 1 else kwargs["target"]
            self.confirm(source.suspicion or self._scene.records.of(target).suspicion)
            rule = silent.loss_broadcast if target.shape != source.shape else None
        elif op.name in VIEWS:
            if source.kind == "attended" and silent.merges_heads_unmoved(source.shape, after := tuple(result.shape)):
                rule = lambda operation: silent.merged_heads(operation.operands()[0], after)  # noqa: E731
        elif step.op in VIEWS and step.site and step.settings:
            if silent.cuts_across_samples(step.before, step.before_kind, step.settings) and self._locate():
                self.confirm(Case(_changed_batch, self._scene.operation(op, args, kwargs), step.site))
        if rule is not None:
            self.confirm(self._suspect(rule, self._scene.operation(op, args, kwargs)))

    def at_sequence_layer(self, x: object) -> None:
        record = self._scene.records.get(x)
        if record is not None and any(record.names):
            self.confirm(self._suspect(silent.batch_as_time, self._scene.layer_operation()))
