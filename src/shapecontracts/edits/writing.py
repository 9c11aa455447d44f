"""Writes a candidate's changes into the source. There may be several ways, of which a trial picks one."""

import ast
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..findings.candidates import Candidate, Cast, Change, Code, InsertLayer, Rename, ReplaceStep, SetArgument, Wrap
from ..findings.finding import Edit
from ..findings.parsing import expression_in
from ..findings.sites import Site
from ..findings.source import Function, own_nodes
from .document import Document
from .ledger import Ledger
from .sizes import is_product, size_rewrites

_MOST_WAYS = 5
_LONGEST_TITLE = 80
_CASTS = ("float", "double", "half", "bfloat16", "long", "int")
_ATOMS = (
    ast.Name,
    ast.Attribute,
    ast.Call,
    ast.Subscript,
    ast.Constant,
    ast.List,
    ast.ListComp,
    ast.Dict,
    ast.DictComp,
)


class Way(NamedTuple):
    edits: tuple[Edit, ...]
    title: str = ""  # the code that it makes, where that is short
    in_place: tuple[SetArgument, ...] = ()  # the changes that it writes as constants into their own calls
    is_blunt: bool = False  # a number takes the place of an expression that meant something


class Writer:
    """`document` gives None for a file that isn't the user's to edit."""

    def __init__(self, document: Callable[[str], Document | None], ledger: Ledger) -> None:
        self._document, self._ledger = document, ledger

    def ways(self, candidate: Candidate) -> list[Way]:
        """Best first. None if it is advice, or if a change has no place in the source."""
        options = [list(dict.fromkeys(self._ways(change)))[:_MOST_WAYS] for change in candidate.changes]
        combinations = itertools.islice(itertools.product(*options), _MOST_WAYS) if options else ()
        return [_joined(parts, candidate) for parts in combinations]

    def _ways(self, change: Change) -> Iterator[Way]:
        if found := self._expression_at(change.at):
            yield from self._at(*found, change)
        if isinstance(change, Wrap) and (found := self._expression_at(change.made_at)):
            document, step = found
            if isinstance(step, ast.Call):
                yield from _around(document, step, step, change.code)

    def _expression_at(self, site: object) -> tuple[Document, ast.expr] | None:
        if not isinstance(site, Site) or (document := self._document(site.path)) is None:
            return None
        node = document.own(site.node())
        return None if node is None else (document, node)

    def _at(self, document: Document, node: ast.expr, change: Change) -> Iterator[Way]:
        match change:
            case Wrap(code=code, is_for_good=True):
                yield from list(_wrapped(document, node, code))[-1:]
            case Wrap(code=code):
                yield from _wrapped(document, node, code)
                yield from _wrapped_on_entry(document, node, code)
            case Cast(code=code):
                yield from _corrected_casts(document, node, code)
                yield from _wrapped(document, node, code)
            case ReplaceStep(code=code):
                yield from _replaced(document, node, code)
            case Rename(name=name) if isinstance(node, ast.Call):
                yield from _renamed(document, node, name)
            case InsertLayer(code=code):
                yield from _inserted(document, node, code)
            case SetArgument() if isinstance(node, ast.Call):
                yield from self._set(document, node, change)

    def _set(self, document: Document, call: ast.Call, change: SetArgument) -> Iterator[Way]:
        written = _argument(document, call, change)
        is_size = type(change.old) is not bool and isinstance(change.old, int) and isinstance(change.value, int)
        if written is not None and is_size:
            yield from self._resize(document.path, written, change)
            return
        sizes = change.value if type(change.value) is tuple else [change.value]
        if any(isinstance(size, int) and type(size) not in (int, bool) for size in sizes):  # it varies
            return
        text, imports = document.spelled(change.value.text if isinstance(change.value, Code) else repr(change.value))
        replaced = next((keyword for keyword in call.keywords if keyword.arg == change.replaces), None)
        if replaced is not None:
            edit = document.replacing(replaced, f"{change.name}={text}")
        elif written is not None:
            edit = document.replacing(written, text)
        elif change.name and not any(keyword.arg is None for keyword in call.keywords):
            edit = _added_keyword(document, call, f"{change.name}={text}")
        else:
            return
        yield Way((*imports, edit), _title(document, call, [edit]), (change,))

    def _resize(self, path: str, written: ast.expr, change: SetArgument) -> Iterator[Way]:
        # A variable that was filled out of sight has no better place to be mended.
        is_opaque = isinstance(written, ast.Name) and not self._ledger.evaluations(path, written, change.old)
        for rewrite in size_rewrites(path, written, change, self._ledger):
            home = self._document(rewrite.path)
            if home is not None and (own := home.own(rewrite.node)) is not None:
                is_constant = own is written and not any(map(str.isalpha, rewrite.text))
                has_names = any(isinstance(part, ast.Name) for part in ast.walk(own))
                is_blunt = rewrite.text.isdigit() and has_names and not is_opaque
                way = _rewritten(home, own, home.as_written(rewrite.text))
                yield way._replace(in_place=(change,) if is_constant else (), is_blunt=is_blunt)


def _joined(parts: tuple[Way, ...], candidate: Candidate) -> Way:
    """A rule writes a layer's sizes as numbers, so its title gives way to the user's own spelling."""
    edits = tuple(dict.fromkeys(edit for part in parts for edit in part.edits))
    is_respelled = any(isinstance(own, Cast) or getattr(own, "old", None) is not None for own in candidate.changes)
    titles = [part.title for part in parts]
    are_apart = len({id(change.at.node()) for change in candidate.changes if change.at}) == len(parts)
    title = ", and ".join(titles) if is_respelled and are_apart and all(titles) else candidate.title
    in_place = tuple(change for part in parts for change in part.in_place)
    return Way(edits, title, in_place, any(part.is_blunt for part in parts))


def _title(document: Document, shown: ast.AST, edits: list[Edit]) -> str:
    text, done = "", document.start(shown)
    for edit in edits:
        text += document.between(done, (edit.line, edit.column)) + edit.text
        done = edit.end_line, edit.end_column
    text += document.between(done, document.end(shown))
    return text if "\n" not in text and len(text) <= _LONGEST_TITLE else ""


def _rewritten(document: Document, node: ast.expr, text: str) -> Way:
    parent, new = document.parent(node), expression_in(text)
    if text == "1" and is_product(parent):
        other = parent.left if node is parent.right else parent.right
        if isinstance(other, _ATOMS) and parent.lineno == parent.end_lineno:
            return _rewritten(document, parent, document.text(other))
    binds_as_tightly = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add | ast.Mult)
    edit = document.replacing(node, text if binds_as_tightly and is_product(new) else _fitted(document, node, text))
    shown = next(outer for outer in document.ancestors(node) if isinstance(outer, ast.Call | ast.stmt))
    return Way((edit,), _title(document, shown, [edit]))


def _fitted(document: Document, node: ast.expr, code: str) -> str:
    """The code, in brackets if it needs them to stand in the node's place."""
    parent = document.parent(node)
    is_operand = isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript | ast.Compare | ast.Starred)
    is_atom = isinstance(expression_in(code.replace("$", "")), _ATOMS)
    return f"({code})" if is_operand and not is_atom else code


def _around(document: Document, outer: ast.expr, inner: ast.expr, code: str) -> Iterator[Way]:
    """Puts code in place of `outer`, and leaves `inner` as it is written, comments and all."""
    code, imports = document.spelled(_fitted(document, outer, code))
    before, _, after = code.partition("$x")
    is_atom = isinstance(inner, _ATOMS)
    if "$x" in after and not (is_atom and "\n" not in document.text(inner)):
        return
    after = after.replace("$x", document.text(inner))
    is_argument = before.endswith(("(", " ")) and after.startswith((",", ")")) and not isinstance(inner, ast.Tuple)
    stands_alone = (
        code == "$x" and not isinstance(document.parent(outer), ast.expr) and inner.lineno == inner.end_lineno
    )
    if not (is_atom or is_argument or stands_alone):
        before, after = f"{before}(", f"){after}"
    edits = [
        document.edit(document.start(outer), document.start(inner), before),
        document.edit(document.end(inner), document.end(outer), after),
    ]
    yield Way((*imports, *edits), _title(document, outer, edits))


def _wrapped(document: Document, node: ast.expr, code: str) -> Iterator[Way]:
    """Where it is used. If other lines use the variable too, then for them as well."""
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return
    yield from _around(document, node, node, code)
    if not isinstance(node, ast.Name):
        return
    if (value := _assigned(document, node)) is not None:
        yield from _around(document, value, value, code)
    else:
        yield from _reassigned(document, node, code)


def _wrapped_on_entry(document: Document, node: ast.expr, code: str) -> Iterator[Way]:
    """Before the first use of a parameter, as an earlier line may read its sizes."""
    scope = document.scope(node)
    if not isinstance(node, ast.Name) or not isinstance(scope, Function):
        return
    start = document.start(document.statement(node))
    names = (own for own in own_nodes(scope) if isinstance(own, ast.Name) and own.id == node.id)
    earlier = [own for own in names if document.start(own) < start]
    is_parameter = node.id in (argument.arg for argument in scope.args.args)
    if is_parameter and earlier and all(isinstance(own.ctx, ast.Load) for own in earlier):
        if document.statement(earlier[0]) in scope.body:
            yield from _reassigned(document, earlier[0], code)


def _reassigned(document: Document, node: ast.Name, code: str) -> Iterator[Way]:
    statement = document.statement(node)
    if (indent := document.indent(statement)) is not None and not hasattr(statement, "body"):
        code, imports = document.spelled(code)
        line = f"{node.id} = {code.replace('$x', node.id)}"
        yield Way((*imports, document.inserting((statement.lineno, 0), f"{indent}{line}\n")), line)


def _assigned(document: Document, name: ast.Name) -> ast.expr | None:
    """The value that the variable was last given, if that is an expression of its own."""
    scope = document.scope(name)
    start = document.start(document.statement(name))
    stores = [
        node
        for node in own_nodes(scope)
        if isinstance(node, ast.Name) and node.id == name.id and isinstance(node.ctx, ast.Store)
        if document.start(node) < start
    ]
    statement = document.parent(stores[-1]) if stores else None
    return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None


def _corrected_casts(document: Document, node: ast.expr, code: str) -> Iterator[Way]:
    for cast in (node, _assigned(document, node) if isinstance(node, ast.Name) else None):
        if isinstance(cast, ast.Call) and isinstance(cast.func, ast.Attribute) and cast.func.attr in _CASTS:
            if cast.func.attr not in ("long", "int") or not isinstance(cast.func.value, ast.BinOp):  # or it rounds
                yield from _around(document, cast, cast.func.value, code)


def _receiver_of(document: Document, call: ast.Call) -> ast.expr | None:
    """The `x` of `x.flatten()`; None for `torch.flatten(x)`."""
    if isinstance(call.func, ast.Attribute) and not document.is_module(call.func.value):
        return call.func.value
    return None


def _tensor_of(document: Document, step: ast.expr) -> ast.expr | None:
    if isinstance(step, ast.Subscript | ast.Attribute):
        return step.value
    if not isinstance(step, ast.Call):
        return None
    if receiver := _receiver_of(document, step):
        return receiver
    return step.args[0] if step.args and not isinstance(step.args[0], ast.Starred) else None


def _replaced(document: Document, step: ast.expr, code: str) -> Iterator[Way]:
    tensor, statement = _tensor_of(document, step), document.statement(step)
    if tensor is None:
        return
    is_assigned = isinstance(statement, ast.Assign) and statement.value is step and len(statement.targets) == 1
    becomes_idle = is_assigned and code == "$x" and ast.unparse(statement).startswith(f"{ast.unparse(tensor)} = ")
    has_own_line = document.lines[statement.lineno - 1].strip() == document.text(statement)
    blocks = (getattr(document.parent(statement), name, []) for name in ("body", "orelse", "finalbody"))
    if becomes_idle and has_own_line and [statement] not in blocks and statement.lineno < len(document.lines):
        yield Way((document.edit((statement.lineno, 0), (statement.lineno + 1, 0), ""),))
    else:
        yield from _around(document, step, tensor, code)


def _renamed(document: Document, call: ast.Call, name: str) -> Iterator[Way]:
    if isinstance(call.func, ast.Attribute):
        line, column = document.end(call.func)
        edit = document.edit((line, column - len(call.func.attr)), (line, column), name)
        yield Way((edit,))
        return
    homes = ["$nn"] if name[0].isupper() else ["$torch", "$F"]
    for home in homes:  # it was imported by its name
        code, imports = document.spelled(f"{home}.{name}")
        yield Way((*imports, document.replacing(call.func, code)))


def _inserted(document: Document, layer: ast.expr, code: str) -> Iterator[Way]:
    holder = document.parent(layer)
    is_listed = isinstance(holder, ast.List) or ast.unparse(getattr(holder, "func", holder)).endswith("Sequential")
    if is_listed:
        code, imports = document.spelled(code)
        indent = document.indent(layer)
        gap = " " if indent is None else f"\n{indent}"
        yield Way((*imports, document.inserting(document.start(layer), f"{code},{gap}")), code)


def _argument(document: Document, call: ast.Call, change: SetArgument) -> ast.expr | None:
    if keyword := next((keyword for keyword in call.keywords if keyword.arg == change.name), None):
        return keyword.value
    if change.position is None:
        return None
    is_method = _receiver_of(document, call) is not None
    arguments = call.args[1:] if change.follows_tensor and not is_method else call.args
    if not change.name and len(arguments) == 1 and isinstance(arguments[0], ast.Tuple | ast.List):
        arguments = arguments[0].elts  # sizes, as in `zeros((2, 3))`
    leading = arguments[: change.position + 1]
    is_there = len(leading) > change.position and not any(isinstance(part, ast.Starred) for part in leading)
    return leading[-1] if is_there else None


def _added_keyword(document: Document, call: ast.Call, text: str) -> Edit:
    line, column = document.end(call)
    bracket = line, column - 1
    last = max([*call.args, *call.keywords], key=document.end, default=None)
    if last is None:
        return document.inserting(bracket, text)
    tail, indent = document.between(document.end(last), bracket), document.indent(last)
    if indent is not None and tail.lstrip(") ").startswith(",") and line > document.end(last)[0]:
        return document.inserting((line, 0), f"{indent}{text},\n")
    if ")" in tail.partition("#")[0]:  # the argument is in brackets of its own
        return document.inserting(bracket, f" {text}" if tail.rstrip().endswith(",") else f", {text}")
    return document.inserting(document.end(last), f", {text}")
