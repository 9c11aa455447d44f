"""A small client of the language server protocol, which holds text as an editor does: counted in UTF-16."""

import io
import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path

OUR_SERVER = [sys.executable, "-m", "shapecontracts", "server"]
CAPABILITIES = {
    "textDocument": {"hover": {"contentFormat": ["markdown", "plaintext"]}, "publishDiagnostics": {}},
    "notebookDocument": {"synchronization": {}},
}
EVERYTHING = {"start": {"line": 0, "character": 0}, "end": {"line": 10**6, "character": 0}}
TIMEOUT = 240


def units(text):
    return len(text.encode("utf-16-le")) // 2


def offset_of(text, position):
    lines = [*io.StringIO(text, newline=""), ""]
    start = lines[position["line"]].encode("utf-16-le")[: 2 * position["character"]].decode("utf-16-le")
    return len("".join(lines[: position["line"]])) + len(start)


def position_of(text, offset):
    *earlier, last = io.StringIO(text[:offset] + "x", newline="")
    return {"line": len(earlier), "character": units(last) - 1}


class Editor:
    def __init__(self, folder, command=OUR_SERVER, capabilities=CAPABILITIES, **popen):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=folder, **pipes, **popen)
        self.texts, self.notebooks, self.diagnostics = {}, {}, {}
        self.messages = []  # all but the answers
        self._answers, self._numbers = {}, itertools.count(1)
        self._news, self._writing, self._has_ended = threading.Condition(), threading.Lock(), False
        threading.Thread(target=self._listen, daemon=True).start()
        start = {"processId": None, "rootUri": Path(folder).as_uri(), "capabilities": capabilities}
        self.capabilities = self.ask("initialize", start)["capabilities"]
        self.tell("initialized", {})

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def _listen(self):
        try:
            while header := self.process.stdout.readline():
                headers = dict(line.split(b": ") for line in [header, *iter(self.process.stdout.readline, b"\r\n")])
                self._take(json.loads(self.process.stdout.read(int(headers[b"Content-Length"]))))
        finally:  # also if anything but the protocol has come
            with self._news:
                self._has_ended = True
                self._news.notify_all()

    def _take(self, message):
        with self._news:
            if "method" not in message:
                self._answers[message["id"]] = message
            else:
                self.messages.append(message)
            if message.get("method") == "textDocument/publishDiagnostics":
                self.diagnostics[message["params"]["uri"]] = message["params"]["diagnostics"]
            self._news.notify_all()
        if "method" in message and "id" in message:
            self._send({"id": message["id"], "result": None})

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        with self._writing:
            self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            self.process.stdin.flush()

    def tell(self, method, params):
        self._send({"method": method, "params": params})

    def start_asking(self, method, params):
        self._send({"id": (number := next(self._numbers)), "method": method, "params": params})
        return number

    def is_answered(self, number):
        return number in self._answers

    def answer(self, number):
        self.wait_for(lambda: number in self._answers)
        answer = self._answers.pop(number)
        assert "error" not in answer, answer
        return answer["result"]

    def ask(self, method, params):
        return self.answer(self.start_asking(method, params))

    def wait_for(self, condition):
        with self._news:
            self._news.wait_for(lambda: condition() or self._has_ended, TIMEOUT)
            assert condition(), self.messages[-3:]

    def sent(self, method):
        return [message.get("params") for message in self.messages if message["method"] == method]

    # Documents

    def open(self, path, text=None):
        uri = path if isinstance(path, str) else path.as_uri()
        self.texts[uri] = path.read_bytes().decode() if text is None else text
        self.tell("textDocument/didOpen", {"textDocument": self._item(uri, "python")})
        return uri

    def _item(self, uri, language):
        return {"uri": uri, "languageId": language, "version": next(self._numbers), "text": self.texts[uri]}

    def close(self, uri):
        self.tell("textDocument/didClose", {"textDocument": {"uri": uri}})
        del self.texts[uri]

    def open_notebook(self, path, cells):
        """A cell that starts with "# " is Markdown. Gives the cells' URIs."""
        uris = [self._new_cell(path.as_uri(), text) for text in cells]
        notebook = {"uri": path.as_uri(), "notebookType": "jupyter-notebook", "version": 1}
        entries, items = zip(*map(self._cell, uris), strict=True)
        self.tell(
            "notebookDocument/didOpen", {"notebookDocument": notebook | {"cells": entries}, "cellTextDocuments": items}
        )
        return uris

    def _new_cell(self, notebook, text):
        uri = f"vscode-notebook-cell:{notebook.removeprefix('file://')}#cell{next(self._numbers)}"
        self.texts[uri], self.notebooks[uri] = text, notebook
        return uri

    def _cell(self, uri):
        is_prose = self.texts[uri].startswith("# ")
        return {"kind": 1 if is_prose else 2, "document": uri}, self._item(uri, "markdown" if is_prose else "python")

    def _change_cells(self, notebook, cells):
        document = {"uri": notebook, "version": next(self._numbers)}
        self.tell("notebookDocument/didChange", {"notebookDocument": document, "change": {"cells": cells}})

    def insert_cell(self, path, at, text):
        entry, item = self._cell(uri := self._new_cell(path.as_uri(), text))
        array = {"start": at, "deleteCount": 0, "cells": [entry]}
        self._change_cells(path.as_uri(), {"structure": {"array": array, "didOpen": [item]}})
        return uri

    def delete_cell(self, uri, at):
        structure = {"array": {"start": at, "deleteCount": 1}, "didClose": [{"uri": uri}]}
        self._change_cells(self.notebooks[uri], {"structure": structure})

    def change(self, uri, edit_range, new):
        text = self.texts[uri]
        self.texts[uri] = (
            text[: offset_of(text, edit_range["start"])] + new + text[offset_of(text, edit_range["end"]) :]
        )
        document, changes = {"uri": uri, "version": next(self._numbers)}, [{"range": edit_range, "text": new}]
        if uri in self.notebooks:
            self._change_cells(self.notebooks[uri], {"textContent": [{"document": document, "changes": changes}]})
        else:
            self.tell("textDocument/didChange", {"textDocument": document, "contentChanges": changes})

    def range_of(self, uri, part):
        text = self.texts[uri]
        assert text.count(part) == 1, part
        return {"start": position_of(text, text.index(part)), "end": position_of(text, text.index(part) + len(part))}

    def replace(self, uri, old, new):
        self.change(uri, self.range_of(uri, old), new)

    def text_in(self, uri, own_range):
        text = self.texts[uri]
        return text[offset_of(text, own_range["start"]) : offset_of(text, own_range["end"])]

    # Features

    def with_hints(self, uri):
        """The text with each hint in its place, between guillemets."""
        hints = self.ask("textDocument/inlayHint", {"textDocument": {"uri": uri}, "range": EVERYTHING})
        text = self.texts[uri]
        for hint in reversed(hints):
            at = offset_of(self.texts[uri], hint["position"])
            text = f"{text[:at]}«{hint['label']}»{text[at:]}"
        return text

    def findings(self, uri):
        """Once the latest edit has been checked, which a request for fixes waits for."""
        self.actions(uri, EVERYTHING, only=["quickfix"])
        return self.diagnostics.get(uri, [])

    def hover(self, uri, part):
        """At the start of this part of the text."""
        where = {"textDocument": {"uri": uri}, "position": self.range_of(uri, part)["start"]}
        answer = self.ask("textDocument/hover", where)
        return answer and answer["contents"]["value"]

    def actions(self, uri, where, only=None):
        where = self.range_of(uri, where) if isinstance(where, str) else where
        context = {"diagnostics": [], "only": only}
        return self.ask("textDocument/codeAction", {"textDocument": {"uri": uri}, "range": where, "context": context})

    def apply(self, action):
        for uri, edits in action["edit"]["changes"].items():
            if uri not in self.texts:
                self.open(Path(uri.removeprefix("file://")))
            starts = [offset_of(self.texts[uri], edit["range"]["start"]) for edit in edits]
            for _, _, edit in sorted(zip(starts, itertools.count(), edits, strict=False), reverse=True):
                self.change(uri, edit["range"], edit["newText"])
