"""From the record of a run to the new contents of the project's files."""

import ast
import collections
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from ..findings.faults import guard
from ..findings.finding import Place
from ..findings.source import Function, as_started
from ..rules.fakes import Fakes
from .choosing import Sources, awaits_hints, is_inside, reason_against
from .declared import defaults_of
from .inferring.functions import Inferred
from .inferring.settling import settle
from .observing.history import History
from .observing.recorder import Recorder
from .outcome import Outcome, Remark
from .probing.study import Study, study_of
from .rows import NONE, FunctionId, Row
from .vetting import Vetting
from .writing.files import written

_MOST_VETTINGS = 6


class Project:
    def __init__(self, recorder: Recorder, roots: Sequence[Path], adds_contracts: bool) -> None:
        """Only files under the roots are edited. The first is where the settings are looked for."""
        self._recorder, self._roots, self._adds_contracts = recorder, roots, adds_contracts
        self._outcome = Outcome(faults=list(recorder.faults))
        self._sources = Sources()
        self._definitions: dict[FunctionId, Function] = {}
        self.histories = [history for history in list(recorder.histories.values()) if self._is_wanted(history)]
        self._note_what_never_ran()

    def annotated(self, on_progress: Callable[[FunctionId], None]) -> Outcome:
        studies, fakes = {}, Fakes()
        for history in self.histories:
            on_progress(history.id)
            studies[history.id] = self._studies(history, fakes)
        replayed: dict[FunctionId, list[Row]] = collections.defaultdict(list)
        for trial in (trial for own in studies.values() for study in own for trial in study.trials):
            for (function, _), row in trial.rows.items():
                replayed[function].append(row)
        functions = {}
        for history in self.histories:
            own = history.id
            with self._guard(own):
                functions[own] = Inferred(history, self._definitions[own], replayed[own], studies[own])
        settle(functions, self._recorder.handovers.pairs, self._recorder.batch_sizes)
        self._outcome.add(self._vetted(list(functions.values())))
        return self._outcome

    def _guard(self, function: FunctionId) -> contextlib.AbstractContextManager[None]:
        return guard(Place(function.path, function.line), function.name, self._outcome.faults.append)

    def _is_wanted(self, history: History) -> bool:
        function = history.id
        if not history.has_tensors:
            return False
        if not is_inside(function.path, self._roots):
            remark = Remark(Place(function.path, 1), "no hints, as this file is outside the project")
            self._outcome.remarks += [] if remark in self._outcome.remarks else [remark]
            return False
        definition = self._sources.definitions(function.path).get(function)
        if definition is None:
            reason, line = "its source is not where it was", function.line
        else:
            self._definitions[function] = definition
            reason, line = (
                reason_against(history, definition, self._sources.documents[function.path]),
                definition.lineno,
            )
        if reason:
            self._outcome.remarks.append(Remark(Place(function.path, line), f"{function.name}: no hints, as {reason}"))
        return not reason

    def _note_what_never_ran(self) -> None:
        for path in (path for path in list(as_started) if is_inside(path, self._roots) and path.endswith(".py")):
            for function, definition in self._sources.definitions(path).items():
                if function not in self._recorder.histories and awaits_hints(definition):
                    message = f"{function.name}: no hints, as it did not run"
                    self._outcome.remarks.append(Remark(Place(path, definition.lineno), message))

    def _studies(self, history: History, fakes: Fakes) -> list[Study]:
        rows, studies = history.rows(), []
        optional = {
            name: any(dict(row.values)[name] != NONE for row in rows)
            for name, default in defaults_of(self._definitions[history.id]).items()
            if ast.unparse(default) == NONE.kind
        }
        for sample in history.samples:
            with self._guard(history.id):
                studies.append(study_of(history.id, sample, rows, optional, self._recorder, fakes))
        return studies

    def _written(self, functions: list[Inferred]) -> Outcome:
        outcome = Outcome()
        for path in sorted({function.id.path for function in functions}):
            its = sorted((own for own in functions if own.id.path == path), key=lambda own: own.id.line)
            outcome.add(written(self._sources.documents[path], its, self._adds_contracts))
        return outcome

    def _vetted(self, functions: list[Inferred]) -> Outcome:
        """A function for whose hints `check` has a finding loses its names, and then its hints."""
        outcome, remarks = self._written(functions), dict[Inferred, Remark]()
        vetting = Vetting(str(self._roots[0]))
        for _ in range(_MOST_VETTINGS):
            suspects = vetting.suspects(outcome.contents, functions)
            if not suspects:
                break
            for function, finding in suspects.items():
                if function.axes.is_unbound:
                    functions.remove(function)
                loss = "no hints" if function.axes.is_unbound else "its names bind nothing"
                function.axes.unbind()
                message = f"{function.id.name}: {loss}, as `check` would report: {finding.message}"
                remarks[function] = Remark(function.place, message)
            outcome = self._written(functions)
        outcome.remarks += remarks.values()
        return outcome
