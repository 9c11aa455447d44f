"""A spot in the user's code, exact to the expression, that is cheap to note and resolved only for a message."""

import ast
import itertools
import linecache
from types import CodeType, FrameType

from .finding import Place, Span
from .source import tree_of

_OPERATIONS = (ast.Call, ast.BinOp, ast.Compare, ast.Subscript, ast.AugAssign, ast.Attribute, ast.UnaryOp)


class Site:
    """A node of a file's syntax tree."""

    __slots__ = ("_node", "path")

    def __init__(self, path: str, node: ast.AST) -> None:
        self.path = path
        self._node = node

    def node(self) -> ast.AST | None:
        return self._node

    def place(self) -> Place:
        node = self._node
        # Python reports a chained method call on the line of the method's name.
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.end_lineno:
            return Place(self.path, node.func.end_lineno)
        return Place(self.path, getattr(node, "lineno", 0))

    def span(self) -> Span | Place:
        """The expression, from the line of `place` on. Only that line, if the expression isn't known."""
        node, place = self.node(), self.place()
        if not isinstance(node, ast.expr | ast.stmt) or node.end_lineno is None or node.end_col_offset is None:
            return place
        end = self._characters(node.end_lineno, node.end_col_offset)
        if node.lineno == place.line:
            return Span(*place, self._characters(node.lineno, node.col_offset), node.end_lineno, end)
        line = linecache.getline(*place)
        return Span(*place, len(line) - len(line.lstrip()), node.end_lineno, end)

    def extent(self) -> Span | None:
        """All of an expression, however many lines its chain of calls takes. Of a parameter, only the name."""
        node = self.node()
        if not isinstance(node, ast.expr | ast.arg) or getattr(node, "end_lineno", None) is None:
            return None
        start = self._characters(node.lineno, node.col_offset)
        if isinstance(node, ast.arg):
            return Span(self.path, node.lineno, start, node.lineno, start + len(node.arg))
        assert node.end_lineno is not None and node.end_col_offset is not None
        end = self._characters(node.end_lineno, node.end_col_offset)
        return Span(self.path, node.lineno, start, node.end_lineno, end)

    def _characters(self, line: int, offset: int) -> int:
        """Python's own columns count the bytes of UTF-8."""
        return len(linecache.getline(self.path, line).encode()[:offset].decode(errors="ignore"))


class RunningSite(Site):
    """The instruction that a frame is at. It keeps the code, not the frame."""

    __slots__ = ("_code", "_offset")

    def __init__(self, frame: FrameType, offset: int | None = None) -> None:
        self._code: CodeType = frame.f_code
        self._offset = frame.f_lasti if offset is None else offset
        self.path = self._code.co_filename

    def _position(self) -> tuple[int | None, ...]:
        return next(itertools.islice(self._code.co_positions(), self._offset // 2, None))

    def node(self) -> ast.AST | None:
        line, end_line, column, end_column = self._position()
        tree = tree_of(self.path)
        nodes = [node for node in (ast.walk(tree) if tree else ()) if isinstance(node, _OPERATIONS)]
        ending = [node for node in nodes if (node.end_lineno, node.end_col_offset) == (end_line, end_column)]
        exact = [node for node in ending if (node.lineno, node.col_offset) == (line, column)]
        if exact:
            return exact[0]
        return ending[-1] if ending else None

    def place(self) -> Place:
        return Place(self.path, self._position()[0] or self._code.co_firstlineno)
