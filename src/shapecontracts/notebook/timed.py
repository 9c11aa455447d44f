"""Gives the code of `%time`, `%timeit`, `%prun`, their cell forms and `%%capture` its place in its cell.

IPython compiles a cell's magic as a call with the code in a string, and that code under a name of its own, such as
`<timed exec>`, which has no source. Here the code takes the call's place among the cell's lines, and the cell's name.
"""

import ast
import io
import linecache
import re
from collections.abc import Callable
from typing import Any

from ..findings import session
from ..findings.finding import Place
from ..findings.frames import user_place
from ..findings.parsing import expression_in

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARGUMENTS = rf"\('(?:time|timeit|prun|capture)'(?:, (?:{_STRING})){{1,2}}\)"
_MAGIC_CALL = re.compile(rf"(.*?)get_ipython\(\)\.run_(?:line|cell)_magic({_ARGUMENTS})\s*")
_HOME = "_shapecontracts_cell"


class CellCompiler:
    """Stands in for a shell's compiler."""

    def __init__(self, compiler: Any) -> None:
        self._compiler = compiler
        self._calls: dict[Place, re.Match[str]] = {}  # a loop comes to its `%time` again when the call is gone

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiler, name)

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        nodes = ast.walk(source) if isinstance(source, ast.AST) else ()
        home = next((getattr(node, _HOME) for node in nodes if hasattr(node, _HOME)), filename)
        return self._compiler(source, home, *args, **kwargs)

    def ast_parse(self, source: str, *args: Any, **kwargs: Any) -> ast.AST:
        tree: ast.AST = self._compiler.ast_parse(source, *args, **kwargs)
        place = user_place()
        call = _MAGIC_CALL.fullmatch(linecache.getline(*place)) or self._calls.get(place)
        if call is not None and session.cell_name(place.path):
            self._calls[place] = call
            _put_in_place(tree, source, place, call)
        return tree

    def placing(self, run_with_profiler: Callable[..., Any]) -> Callable[..., Any]:
        """`%prun` hands the profiler its code as text, past the shell's compiler."""

        def run(code: str, *args: Any, **kwargs: Any) -> Any:
            return run_with_profiler(self(self.ast_parse(code), "<string>", "exec"), *args, **kwargs)

        return run


def _put_in_place(tree: ast.AST, source: str, place: Place, call: re.Match[str]) -> None:
    before, code = call[1], list(io.StringIO(source))
    name, arguments, *body = ast.literal_eval(expression_in(call[2]))
    is_setup = bool(body) and source.strip() in arguments  # of `%%timeit`, which stays on the magic's line
    is_whole_cell = not before and not linecache.getline(place.path, place.line + 1)  # it may be written by hand
    has_room = is_whole_cell if body else len(code) == 1
    if is_setup or not has_room:
        return
    opening = []
    if body:
        blank_lines = body[0][: len(body[0]) - len(body[0].lstrip())].count("\n")  # which IPython has taken off
        opening = [f"pass  # %%{name} {arguments}".rstrip() + "\n", *["\n"] * blank_lines]
    lines = linecache.getlines(place.path)  # changed in place, as IPython 7 keeps a second table of these lists
    session.as_entered.setdefault(place.path, "".join(lines))
    lines[place.line - 1 : None if body else place.line] = [*opening, *(before + line for line in code)]

    ast.increment_lineno(tree, place.line - 1 + len(opening))
    for node in ast.walk(tree):
        if "col_offset" in vars(node):  # others, such as `Load`, are shared by all trees
            setattr(node, _HOME, place.path)
            vars(node)["col_offset"] += len(before.encode())
            vars(node)["end_col_offset"] += len(before.encode())
