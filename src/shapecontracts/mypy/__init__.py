"""The mypy plugin: `plugins = ["shapecontracts.mypy"]`. It only imports torch once it has a file to check."""

from collections.abc import Callable
from typing import Any

from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, MethodSigContext, Plugin, ReportConfigContext
from mypy.types import FunctionLike, Type

from .. import __version__ as __version__  # mypy drops its cache when this changes
from . import internals
from .analysis import Analyses
from .forward import forward_signature, is_users_module


class ShapePlugin(Plugin):
    """mypy has no hook for each file. But it starts on each by resolving `str`, for `__name__` and `__doc__`."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._analyses = Analyses(options, lambda: self._modules or {})
        self._analyzer: internals.Analyzer | None = None

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname != "builtins.str":
            return None
        if self._analyzer is None:
            return self._connect
        # No hook is returned from now on, so that types and other plugins stay exactly as they are.
        self._analyses.report(self._analyzer)
        return None

    def _connect(self, context: AnalyzeTypeContext) -> Type:
        self._analyzer = internals.Analyzer(context)
        return context.api.analyze_type(context.type)

    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        owner, _, method = fullname.rpartition(".")
        symbol = self.lookup_fully_qualified(owner) if method == "__call__" else None
        return forward_signature if symbol and is_users_module(symbol.node, self._modules or {}) else None

    def report_config_data(self, context: ReportConfigContext) -> Any:
        return self._analyses.fingerprint(context.id, context.path)


def plugin(version: str) -> type[Plugin]:
    return ShapePlugin
