"""The protocol's messages, each handed to the session or to the module that answers it."""

import logging
import os
from typing import BinaryIO

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from .. import __version__
from ..static import installed
from .actions import KINDS, is_on_a_signature, quick_fixes, writing_hints
from .hints import inlay_hints
from .hover import hover
from .markup import Markdown, PlainText
from .session import Session

_PATIENCE = 1.0  # seconds that a request waits for the check of the latest edit
_LONG_PATIENCE = 30.0  # where an old answer is of no use, or the editor can't be told to ask again
_WATCHED = "**/{*.py,*.pyi,*.json,*.yaml,*.yml,*.toml}"
_NOTEBOOKS = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook(notebook="jupyter-notebook")])


class Server(LanguageServer):
    session: Session

    def client_can(self, field: str) -> object:
        """One of its capabilities; None if it has left out any part of the dotted name."""
        found: object = self.client_capabilities
        for name in field.split("."):
            found = getattr(found, name, None)
        return found


# The session applies changes itself. pygls would count lines otherwise, and alter a change's range to suit its count.
server = Server("shapecontracts", __version__, types.TextDocumentSyncKind.Full, _NOTEBOOKS)


def serve(output: BinaryIO) -> None:
    logging.getLogger("pygls.workspace.text_document").disabled = True  # of a cell's changes, which are always partial
    server.start_io(stdout=output)


@server.feature(types.INITIALIZE)
def _initialize(ls: Server, params: types.InitializeParams) -> None:
    root = ls.workspace.root_path
    root = root if root and os.path.isdir(root) else None
    if root:
        os.chdir(root)  # as `check` would be run there
        installed.keep_apart_from(root)
    ls.session = Session(ls, root or os.getcwd(), bool(ls.client_can("workspace.inlay_hint.refresh_support")))


@server.feature(types.INITIALIZED)
def _initialized(ls: Server, params: types.InitializedParams) -> None:
    if ls.client_can("workspace.did_change_watched_files.dynamic_registration"):
        options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
        registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([registration]))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _open(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    ls.session.open_file(params.text_document)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _change(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.session.change(params.text_document.uri, params.content_changes)
    ls.session.update(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _save(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    ls.session.analyst.look_again()


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _close(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.session.close(params.text_document.uri)


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _files_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    ls.session.files_changed([change.uri for change in params.changes])


@server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
def _open_notebook(ls: Server, params: types.DidOpenNotebookDocumentParams) -> None:
    for item in params.cell_text_documents:
        ls.session.open_cell(item)
    ls.session.set_cells(params.notebook_document.uri, params.notebook_document.cells)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def _change_notebook(ls: Server, params: types.DidChangeNotebookDocumentParams) -> None:
    uri, cells = params.notebook_document.uri, params.change.cells
    notebook = ls.workspace.get_notebook_document(notebook_uri=uri)
    if cells is None or notebook is None:
        return
    for item in (cells.structure and cells.structure.did_open) or ():
        ls.session.open_cell(item)
    for content in cells.text_content or ():
        ls.session.change(content.document.uri, content.changes)
    ls.session.set_cells(uri, notebook.cells)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def _close_notebook(ls: Server, params: types.DidCloseNotebookDocumentParams) -> None:
    ls.session.close(params.notebook_document.uri)


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def _inlay_hints(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    if ls.client_can("workspace.inlay_hint.refresh_support"):
        view = await ls.session.view(params.text_document.uri, "shapes", _PATIENCE)
    else:
        view = await ls.session.view(params.text_document.uri, "likely shapes", _LONG_PATIENCE)
    return inlay_hints(view, params.range) if view else []


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    view = await ls.session.view(params.text_document.uri, "shapes", _PATIENCE)
    if view is None:
        return None
    formats = ls.client_can("text_document.hover.content_format")
    markup = Markdown if isinstance(formats, list | tuple) and types.MarkupKind.Markdown in formats else PlainText
    return hover(view, params.position, markup(view.uri_of, view.path))


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions(code_action_kinds=KINDS))
async def _code_actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, only = params.text_document.uri, params.context.only
    actions: list[types.CodeAction] = []
    if not only or types.CodeActionKind.QuickFix in only:
        view = await ls.session.view(uri, "findings", _LONG_PATIENCE)
        actions += quick_fixes(view, params.range) if view else []
    if not only or {types.CodeActionKind.Refactor, types.CodeActionKind.RefactorRewrite} & set(only):
        view = await ls.session.view(uri, "findings", _PATIENCE)
        if view and is_on_a_signature(view, params.range):
            view = await ls.session.view(uri, "callers", _LONG_PATIENCE)
            actions += writing_hints(view, params.range) if view else []
    return actions
