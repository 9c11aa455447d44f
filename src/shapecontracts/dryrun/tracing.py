"""`trace`."""

import dataclasses
import functools
import math
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ..diagnose.modes import no_modes
from ..dims.display import as_tuple
from ..findings.drafts import untried
from ..findings.errors import ContractError
from ..rules.fakes import Fakes
from .batches import inputs_for, refusal_of
from .confirming import rule_of
from .probe import Probe
from .runner import dry_run
from .samples import Inputs, check_model, is_whole, tensors_within
from .sizes.nearest import nearest_shapes
from .sizes.valid import valid_sizes
from .table import Row, TensorInfo, Trace, with_search


def trace(
    model: nn.Module,
    sample: object,
    *,
    dtype: torch.dtype | None = None,
    training: bool = False,
    depth: int | None = None,
) -> Trace:
    """Each layer's shapes in a dry run. If the run fails, the trace holds the rows so far and the finding.

    `depth` is how many levels of layers the table shows below the model.
    """
    if depth is not None and not (is_whole(depth) and depth >= 0):
        raise ContractError(f"depth must be a whole number from 0 up, or None for all layers, not {depth!r}")
    inputs = inputs_for(check_model(model, "trace"), sample, dtype, training)
    run = dry_run(model, inputs, training, _TraceProbe)
    rows, findings = tuple(run.probe.rows), tuple(map(untried, run.probe.warnings))
    rule = rule_of(run.error) if run.error else None
    search = functools.partial(
        valid_sizes, model, inputs, training, rows, rule, functools.partial(_rows_of, model, training)
    )
    if run.error is None:
        return with_search(Trace(rows, findings, depth=depth), search)
    if isinstance(run.error, ContractError):
        raise run.error.with_traceback(None)
    finding = refusal_of(inputs, run.error)
    nearest = nearest_shapes(model, inputs, training, rule) if run.probe.on_fakes else ()
    if nearest:
        advice = f"the nearest sample sizes that work: {' and '.join(map(as_tuple, nearest))}"
        finding = dataclasses.replace(finding, details=(*finding.details, advice))
    return with_search(Trace(rows, (*findings, finding), nearest, depth), search)


def _rows_of(model: nn.Module, training: bool, inputs: Inputs) -> tuple[bool, list[Row]]:
    run = dry_run(model, inputs, training, _TraceProbe)
    return run.error is None, run.probe.rows


class _TraceProbe(Probe):
    def __init__(self, model: nn.Module, inputs: Inputs, fakes: Fakes | None) -> None:
        super().__init__(model, inputs, fakes)
        self.rows: list[Row] = []
        self._running: list[tuple[nn.Module, int, list[Any]]] = []

    def _described(self, value: object) -> tuple[TensorInfo, ...]:
        records = [(self.records.of(tensor), tensor.dtype) for tensor in tensors_within(value)]
        return tuple(TensorInfo(record.shape, record.names, dtype) for record, dtype in records)

    def enter_layer(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with no_modes():
            passed = [*args, *kwargs.values()]
            name = self.names_by_id.get(id(module), f"(a new {type(module).__name__})")
            self._running.append((module, len(self.rows), passed))
            self.rows.append(Row(name, type(module).__name__, len(self._running) - 1, self._described(passed), (), 0))
        super().enter_layer(module, args, kwargs)

    def leave_layer(self, module: nn.Module, result: Any, error: BaseException | None) -> None:
        super().leave_layer(module, result, error)
        if not self._running or self._running[-1][0] is not module:
            return
        _, index, passed = self._running.pop()
        with no_modes():
            row = self.rows[index]
            # A contract has named the inputs since, unless the layer has changed them in place.
            now = self._described(passed)
            unchanged = [tensor.shape for tensor in now] == [tensor.shape for tensor in row.inputs]
            parameters = sum(math.prod(p.shape) for p in module.parameters() if not is_lazy(p))
            outputs = self._described(result) if error is None else ()
            self.rows[index] = row._replace(
                inputs=now if unchanged else row.inputs, outputs=outputs, parameters=parameters
            )
