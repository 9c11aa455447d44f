"""From the record of a run to the new contents of the project's files."""

import ast
import collections
import contextlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ..findings.faults import guard
from ..findings.finding import NOWHERE, Place
from ..rules.fakes import Fakes
from .choosing import Choice
from .declared import defaults_of
from .inferring.functions import Inferred
from .inferring.settling import settle
from .observing.history import History
from .observing.recorder import Recorder
from .outcome import Outcome
from .probing.fence import fenced
from .probing.study import Study, study_of
from .rows import NONE, FunctionId, Row
from .vetting import Vetting
from .writing.files import written


class Project:
    def __init__(self, recorder: Recorder, roots: Sequence[Path], adds_contracts: bool) -> None:
        """Only files under the roots are edited. The first is where the settings are looked for."""
        self._recorder, self._roots, self._adds_contracts = recorder, roots, adds_contracts
        self._choice = Choice(recorder, roots)
        self._outcome = Outcome(remarks=self._choice.remarks, faults=list(recorder.faults))
        self.has_functions = bool(self._choice.histories)

    def annotated(self, failed_at: Collection[str], on_progress: Callable[[str], None]) -> Outcome:
        """`failed_at` has the text of each line that the program's crash went through."""
        studies, fakes = {}, Fakes()
        with fenced():
            for history in self._choice.histories:
                on_progress(f"Trying {history.id.name} at other sizes")
                studies[history.id] = self._studies(history, fakes)
        with guard(NOWHERE, "the project", self._outcome.faults.append):
            functions = self._inferred(studies)
            settle(functions, self._recorder.handovers.pairs, self._recorder.batch_sizes)
            on_progress("Checking the hints")
            vetting = Vetting(str(self._roots[0]), list(self._choice.documents), failed_at)
            self._outcome.add(vetting.vetted(list(functions.values()), self._written))
        return self._outcome

    def _guard(self, function: FunctionId) -> contextlib.AbstractContextManager[None]:
        return guard(Place(function.path, function.line), function.name, self._outcome.faults.append)

    def _studies(self, history: History, fakes: Fakes) -> list[Study]:
        rows, studies = history.rows(), []
        optional = {
            name: any(dict(row.values)[name] != NONE for row in rows)
            for name, default in defaults_of(self._choice.definitions[history.id]).items()
            if ast.unparse(default) == NONE.kind
        }
        for sample in history.samples:
            with self._guard(history.id):
                studies.append(study_of(history.id, sample, rows, optional, self._recorder, fakes))
        return studies

    def _inferred(self, studies: dict[FunctionId, list[Study]]) -> dict[FunctionId, Inferred]:
        replayed: dict[FunctionId, list[Row]] = collections.defaultdict(list)
        for trial in (trial for own in studies.values() for study in own for trial in study.trials):
            for (function, _), row in trial.rows.items():
                replayed[function].append(row)
        functions = {}
        for history in self._choice.histories:
            own = history.id
            with self._guard(own):
                functions[own] = Inferred(history, self._choice.definitions[own], replayed[own], studies[own])
        return functions

    def _written(self, functions: Sequence[Inferred]) -> Outcome:
        documents, outcome = self._choice.documents, Outcome()
        # A star import carries each new name into the file that has it.
        importers = [path for path, document in documents.items() if "import *" in "\n".join(document.lines)]
        namespaces = [self._recorder.namespaces[path] for path in importers if path in self._recorder.namespaces]
        for path in sorted({function.id.path for function in functions}):
            its = sorted((own for own in functions if own.id.path == path), key=lambda own: own.id.line)
            outcome.add(written(documents[path], its, namespaces, self._adds_contracts))
        return outcome
