"""Where a function's signature stands."""

import ast
import io
import tokenize

from ..findings.source import Function
from .document import Document, Position


def end_of_parameters(document: Document, definition: Function) -> Position:
    """The tree doesn't say where the parenthesis closes."""
    first, depth = definition.lineno, 0
    text = "\n".join(document.lines[first - 1 : definition.body[0].lineno]) + "\n"
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        depth += {tokenize.LPAR: 1, tokenize.RPAR: -1, tokenize.LSQB: 1, tokenize.RSQB: -1}.get(token.exact_type, 0)
        if token.exact_type == tokenize.RPAR and not depth:
            return first + token.end[0] - 1, token.end[1]
    raise AssertionError("a definition has parentheses")


def signature_at(document: Document, line: int) -> Function | None:
    for node in ast.walk(document.tree):
        if isinstance(node, Function) and node.lineno <= line <= node.body[0].lineno:
            if line <= end_of_parameters(document, node)[0]:
                return node
    return None
