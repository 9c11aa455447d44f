"""`pytest --shapecontracts=pkg1,pkg2`. Without the option, this file does nothing and imports only pytest."""

import contextlib
from collections.abc import Generator

import pytest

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


def _explained() -> contextlib.AbstractContextManager[None]:
    from .diagnose.explaining import explain

    return explain()


class _Explainer:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        with _explained():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        with _explained():
            return (yield)
