"""What is open, what is known of it, and when the editor is told."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from ..findings.cells import NOTEBOOK, is_notebook
from ..findings.frames import Owner, owner_of
from .analyst import Analysis, Analyst
from .diagnostics import diagnostics
from .documents import Document, Part, Version
from .texts import Text
from .view import View

Changes = Sequence[types.TextDocumentContentChangeEvent]
Stage = Literal["findings", "shapes", "likely shapes", "callers"]
_SETTINGS = ("pyproject.toml", ".pyi")


class Session:
    """All but the analyst's own work happens in the server's event loop."""

    def __init__(self, server: LanguageServer, root: str, can_refresh_hints: bool) -> None:
        self._server, self._can_refresh_hints = server, can_refresh_hints
        self._root, self._folder = root, os.getcwd()  # the same folder, which the editor may know by a link
        self._codec = server.workspace.position_codec
        self._documents: dict[str, Document] = {}  # by URI
        self._parts: dict[str, Part] = {}
        self._versions: dict[str, Version] = {}  # by path, as the analyst has them
        self._findings: dict[str, Analysis] = {}  # the latest
        self._shapes: dict[str, Analysis] = {}  # the latest with shapes
        self._called: dict[str, Analysis] = {}  # the last that callers had a say in, while they are asked again
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._arrived = asyncio.Event()
        loop = asyncio.get_running_loop()

        def in_the_loop(function: Callable[..., None]) -> Callable[..., None]:
            def call(*args: object) -> None:
                with contextlib.suppress(RuntimeError):  # the server has ended
                    loop.call_soon_threadsafe(function, *args)

            return call

        self.analyst = Analyst(self._folder, in_the_loop(self._receive), in_the_loop(self._complain))
        self.analyst.start()

    # What the editor tells

    def open_file(self, item: types.TextDocumentItem) -> None:
        path = self._path_of(item.uri, ".py")
        if owner_of(path) is Owner.USER and not is_notebook(path):  # an installed library isn't the user's to mend
            self._parts[item.uri] = Part(item.uri, Text(item.text, self._codec), is_cell=False)
            self._documents[item.uri] = Document(path, [self._parts[item.uri]])
            self.update(item.uri)

    def open_cell(self, item: types.TextDocumentItem) -> None:
        self._parts[item.uri] = Part(item.uri, Text(item.text, self._codec), True, item.language_id == "python")

    def set_cells(self, uri: str, cells: Sequence[types.NotebookCell]) -> None:
        document = self._documents.setdefault(uri, Document(self._path_of(uri, NOTEBOOK)))
        before, document.parts = document.parts, []
        for cell in cells:
            blank = Part(cell.document, Text("", self._codec), is_cell=True, is_python=False)
            document.parts.append(part := self._parts.get(cell.document, blank))
            part.metadata = cell.metadata
        self._drop({part.uri for part in before} - {cell.document for cell in cells})
        self.update(uri)

    def change(self, uri: str, changes: Changes) -> None:
        if part := self._parts.get(uri):
            part.set_text(part.text.changed(changes))

    def update(self, uri: str) -> None:
        """The document has changed. If it doesn't parse now, what was known of it only moves with its lines."""
        if (document := self._documents.get(uri)) is None:
            return
        version = document.version()
        if version and version != self._versions.get(document.path):
            self._versions[document.path] = version
            self.analyst.set_version(document.path, version)
        else:
            self._publish(document)

    def close(self, uri: str) -> None:
        if document := self._documents.pop(uri, None):
            for table in (self._versions, self._findings, self._shapes, self._called):
                table.pop(document.path, None)
            self._drop({part.uri for part in document.parts})
            self.analyst.set_version(document.path, None)
            self._wake_requests()

    def files_changed(self, uris: Sequence[str]) -> None:
        """On disk. A run of the user's may write files all the time, so only those that have been read count."""
        paths = {self._path_of(uri, "") for uri in uris}
        has_new_settings = any(path.endswith(_SETTINGS) for path in paths)
        is_read = any(not paths.isdisjoint(analysis.files_read) for analysis in self._findings.values())
        if has_new_settings or is_read or any(path.endswith(".py") for path in paths):
            self.analyst.look_again(has_new_settings)

    def _drop(self, uris: set[str]) -> None:
        for uri in uris:
            self._parts.pop(uri, None)
            if self._published.pop(uri, None):
                self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    def _path_of(self, uri: str, suffix: str) -> str:
        """One that was never saved stands in the project's folder."""
        path = to_fs_path(uri) if uri.startswith("file:") else None
        if path is None or (suffix == NOTEBOOK and not is_notebook(path)):
            return os.path.join(self._folder, f"unsaved-{hashlib.sha256(uri.encode()).hexdigest()[:8]}{suffix}")
        if Path(path).is_relative_to(self._root):
            path = os.path.join(self._folder, Path(path).relative_to(self._root))
        return os.path.abspath(path)

    # What the analyst tells

    def _receive(self, analysis: Analysis) -> None:
        document = next((own for own in self._documents.values() if own.path == analysis.path), None)
        if document is None:
            return
        self._findings[analysis.path] = analysis
        self._publish(document)
        if analysis.awaits != "shapes":
            self._receive_shapes(analysis)
        self._wake_requests()

    def _receive_shapes(self, analysis: Analysis) -> None:
        path = analysis.path
        shown, self._shapes[path] = self._shapes.get(path), analysis
        is_news = shown is None or shown.report.shapes != analysis.report.shapes
        if analysis.awaits is None:
            is_news |= self._called.pop(path, None) is not None
        elif shown and shown.report.callers:
            self._called[path] = shown
        if is_news and self._can_refresh_hints:
            self._server.workspace_inlay_hint_refresh(None)

    def _wake_requests(self) -> None:
        self._arrived.set()
        self._arrived = asyncio.Event()

    def _complain(self, message: str) -> None:
        self._server.window_show_message(types.ShowMessageParams(types.MessageType.Warning, message))

    def _publish(self, document: Document) -> None:
        analysis = self._findings.get(document.path)
        for view in self._views(analysis) if analysis else ():
            shown = [diagnostic for _, diagnostic in diagnostics(view)]
            if shown != self._published.get(view.uri):
                self._published[view.uri] = shown
                self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(view.uri, shown))

    def _views(self, analysis: Analysis) -> Iterator[View]:
        called = self._called.get(analysis.path)
        earlier = View(called, called.path, self._parts, self._codec) if called else None
        for path, (uri, _) in analysis.versions[analysis.path].parts.items():
            if uri in self._parts:
                yield View(analysis, path, self._parts, self._codec, earlier)

    # What the editor asks

    async def view(self, uri: str, stage: Stage, patience: float) -> View | None:
        """Waits for a document's first analysis, and up to `patience` seconds for the latest to reach the stage."""
        part, table = self._parts.get(uri), self._findings if stage == "findings" else self._shapes
        path = next((document.path for document in self._documents.values() if part in document.parts), "")
        while path in self._versions and path not in table:
            await self._arrived.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while path in self._versions and not self._is_current(table.get(path), stage):
                    if stage == "callers":
                        self.analyst.hurry()
                    await self._arrived.wait()
        views = self._views(table[path]) if path in table else iter(())
        return next((view for view in views if view.uri == uri), None)

    def _is_current(self, analysis: Analysis | None, stage: Stage) -> bool:
        if analysis is None or analysis.versions != self._versions:
            return False
        return not analysis.is_in_doubt if stage == "likely shapes" else analysis.awaits != stage
