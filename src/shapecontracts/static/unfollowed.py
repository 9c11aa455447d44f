"""What a notebook's code may do to its names, where that code isn't followed. No torch here."""

import ast
import re

from ..findings.parsing import parse_quietly
from ..findings.source import Function, own_nodes
from .source import DEFINITIONS, UNREADABLE, bound_name, changed_paths, outer_names_changed_by, stored_names

SET_ANY_NAME = ("run", "store")  # magics
_RUNS_ANYTHING = re.compile(rf"\s*%?(?:{'|'.join(SET_ANY_NAME)})\s")
_HARMLESS_CALLEE = re.compile(r"print|display|len|range|iter|next|enumerate|zip|(?:torch|nn|F)\.[\w.]*[^\W_]")
_RUN_A_MAGIC = ("run_line_magic", "run_cell_magic")
_REACH_ANY_NAME = ("magic", "run_cell", "safe_execfile", "ex", "push", "user_ns")  # of the shell


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


class Names:
    """Those that the cells so far have set."""

    def __init__(self) -> None:
        self.variables: set[str] = set()
        self._definitions: dict[str, ast.stmt] = {}

    def learn(self, tree: ast.Module) -> None:
        self.variables |= stored_names(tree)
        self._definitions |= {node.name: node for node in own_nodes(tree) if isinstance(node, DEFINITIONS)}

    def every(self) -> set[str]:
        """Without imports, as a script that is run hardly gives `torch` another meaning."""
        return self.variables.union(self._definitions)

    def at_risk_from(self, code: str) -> set[str]:
        """Those that it sets, and the variables that it does more with than to compute."""
        try:
            tree = parse_quietly(code.strip())
        except UNREADABLE:
            return self.every() if _RUNS_ANYTHING.match(code) else words(code) & self.variables
        only_read = {part for node in ast.walk(tree) for part in self._only_read_by(node)}
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in only_read}
        return (used & self.variables) | (self.set_by(tree) & self.every())

    def _only_read_by(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.BinOp(left=left, right=right):
                return [left, right]
            case ast.Attribute(value=value, attr="shape" | "size"):
                return [value]
            case ast.Call(func=callee, args=args):
                is_model = isinstance(callee, ast.Name) and callee.id in self.variables
                is_harmless = _HARMLESS_CALLEE.fullmatch(ast.unparse(callee))
                return [callee, *args] if is_model or is_harmless else [callee]
        return []

    def set_by(self, tree: ast.AST) -> set[str]:
        """Those that it can be seen to bind or to change: itself, by the functions that it names, or by the shell."""
        names = stored_names(tree) | {path[0] for path in changed_paths(tree)} | self.set_through_shell(tree)
        for node in ast.walk(tree):
            if isinstance(node, DEFINITIONS):
                names.add(node.name)
            elif isinstance(node, ast.alias):
                names.add(bound_name(node))
            elif isinstance(node, ast.Attribute) and node.attr.endswith("_") and not node.attr.endswith("__"):
                names |= _names_in(node.value)  # as in `x.resize_(4)`
        for definition in self._reached_from(tree):
            functions = (node for node in ast.walk(definition) if isinstance(node, Function))
            names.update(*map(outer_names_changed_by, functions))
        return names

    def _reached_from(self, tree: ast.AST) -> list[ast.stmt]:
        waiting, found = [tree], dict[str, ast.stmt]()
        while waiting:
            for name in _names_in(waiting.pop()).intersection(self._definitions).difference(found):
                found[name] = self._definitions[name]
                waiting.append(found[name])
        return list(found.values())

    def set_through_shell(self, tree: ast.AST) -> set[str]:
        """As by `get_ipython().run_line_magic("run", "a.py")`."""
        names: set[str] = set()
        for node in ast.walk(tree):
            match node:
                case ast.Call(func=ast.Attribute(attr=method), args=args) if method in _RUN_A_MAGIC:
                    texts = [str(own.value) for own in args if isinstance(own, ast.Constant)]
                    if not texts or len(texts) < len(args) or texts[0] in SET_ANY_NAME:
                        return self.every()
                    names.update(*map(self.at_risk_from, texts[1:]))
                case ast.Attribute(value=ast.Call(func=ast.Name(id="get_ipython")), attr=attribute):
                    if attribute in _REACH_ANY_NAME:
                        return self.every()
        return names


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
