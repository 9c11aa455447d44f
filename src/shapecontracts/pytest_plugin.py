"""`pytest --shapecontracts=pkg1,pkg2`. Without the option, this file does nothing and imports only pytest.

Any pytest loads it once we are installed, so it keeps to the old form of hook wrappers, and its hints stay text.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .findings.finding import Finding

_HELP = "enforce the shape hints of these packages (parted by commas), and explain shape failures"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shapecontracts").addoption("--shapecontracts", metavar="PACKAGES", help=_HELP)
    parser.addini("shapecontracts", _HELP, type="args")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, because a conftest.py may import the packages."""
    option = early_config.known_args_namespace.shapecontracts
    listed = early_config.getini("shapecontracts") if option is None else [option]
    if packages := " ".join(listed).replace(",", " ").split():
        from .contracts.importing import hook_packages
        from .findings.errors import ContractError

        try:
            early_config.add_cleanup(hook_packages(packages, shapes_only=True).uninstall)
        except ContractError as error:
            raise pytest.UsageError(f"--shapecontracts: {error}") from None
        early_config.pluginmanager.register(_Explainer(), "shapecontracts-explainer")


class _Explainer:
    """Findings go into the report. A test would see one in its exception's notes, or among its warnings."""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from _explained(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from _explained(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo is not None and hasattr(report.longrepr, "addsection"):
            for finding in _untold_findings(call.excinfo.value):
                report.longrepr.addsection("shapecontracts", str(finding))


def _explained(item: pytest.Item) -> Generator[None, Any, None]:
    from .diagnose.explaining import Explaining

    block = Explaining(functools.partial(_report_warning, item), adds_notes=False)
    block.__enter__()
    outcome = yield
    block.__exit__(*outcome.excinfo or (None, None, None))


def _untold_findings(error: BaseException) -> list[Finding]:
    """Those of the error and of what it came from, unless their own text has them."""
    from .diagnose.refusals import attached_finding
    from .findings.errors import ShapeError
    from .findings.frames import chain_of

    plain = [link for link in chain_of(error) if not isinstance(link, ShapeError)]
    found = [(attached_finding(link), getattr(link, "__notes__", ())) for link in plain]
    return [finding for finding, notes in found if finding and str(finding) not in notes]


def _report_warning(item: pytest.Item, finding: Finding) -> None:
    from .findings.errors import ShapeWarning, as_warning, is_named_in_a_filter, warn

    if is_named_in_a_filter():
        warn(finding)
        return
    message = warnings.WarningMessage(as_warning(finding), ShapeWarning, finding.path, finding.line)
    details = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs=details)
