"""From text to a syntax tree. Every parse of ours goes through here."""

import ast
import contextlib
import gc
from collections.abc import Iterator

from .silence import warnings_silenced


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Before Python 3.11.8, a parse ends in a SystemError if another starts in the middle of it.

    Only a garbage collection lets that happen: a finalizer may format a traceback, or give way to another thread.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def parse_module(source: str | bytes, path: str = "<unknown>") -> ast.Module:
    with _without_collections():  # ast.parse would put a frame of its own into the user's SyntaxError
        tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    return tree


def parse_quietly(text: str, path: str = "<unknown>") -> ast.Module:
    with warnings_silenced():  # of odd escapes and the like, which Python itself reports
        return parse_module(text, path)


def expression_in(text: str) -> ast.expr:
    with _without_collections():
        return ast.parse(text, mode="eval").body
