"""The one file that reaches past mypy's plugin API."""

from typing import Any

from mypy.errorcodes import ErrorCode
from mypy.nodes import GDEF, MypyFile, SymbolTableNode, Var
from mypy.plugin import AnalyzeTypeContext, MethodSigContext
from mypy.server.trigger import make_trigger
from mypy.subtypes import find_member
from mypy.types import Instance, LiteralType, Type

SHAPE = ErrorCode("shape", "Check tensor shapes", "General")
SUSPECT = ErrorCode("shape-suspect", "Warn of shapes that work by accident", "General", sub_code_of=SHAPE)
_SOURCE_STAMP = "__shapecontracts_source__"


class Analyzer:
    """mypy's semantic analyzer, which is one object for the whole build."""

    def __init__(self, context: AnalyzeTypeContext) -> None:
        types: Any = context.api
        self._analyzer: Any = types.api
        self._errors: Any = self._analyzer.errors

    def module_at_top_level(self) -> MypyFile | None:
        """The module whose own statements are being analysed. dmypy comes back to those if they had errors."""
        module: MypyFile = self._analyzer.cur_mod_node
        return module if self._errors.current_target() == module.fullname else None

    def ignores_errors(self) -> bool:
        return self._errors.file in self._errors.ignored_files

    def round(self) -> object:
        """A new object each time that dmypy starts on a change."""
        return self._errors.error_info_map

    def has_reported(self) -> bool:
        return any(info.code in (SHAPE, SUSPECT) for info in self._errors.error_info_map.get(self._errors.file, ()))

    def report(self, line: int, column: int, end_column: int, message: str, code: ErrorCode, severity: str) -> None:
        # When dmypy retries an import of the standard library, it comes back to the files with errors, which it still
        # counts as printed. One more error there would crash it.
        self._errors.flushed_files.discard(self._errors.file)
        self._errors.report(line, column, message, code, severity=severity, end_line=line, end_column=end_column)

    def stamp(self, module: MypyFile, digest: str) -> None:
        """Give the module a hidden variable that changes with its text, as dmypy only propagates changed types."""
        variable = Var(_SOURCE_STAMP, LiteralType(digest, self._analyzer.named_type("builtins.str")))
        variable._fullname = f"{module.fullname}.{_SOURCE_STAMP}"
        symbol = SymbolTableNode(GDEF, variable, module_public=False, module_hidden=True, plugin_generated=True)
        module.names[_SOURCE_STAMP] = symbol

    def depend_on(self, module: MypyFile, other: str) -> None:
        self._analyzer.add_plugin_dependency(make_trigger(f"{other}.{_SOURCE_STAMP}"), module.fullname)


def bound_method(context: MethodSigContext, instance: Instance, name: str) -> Type | None:
    """A method's type, with dmypy told that the calling code depends on it."""
    checker: Any = context.api
    for base in instance.type.mro:
        trigger = make_trigger(f"{base.fullname}.{name}")
        checker.tree.plugin_deps.setdefault(trigger, set()).add(checker.tscope.current_target())
    return find_member(name, instance, instance)
