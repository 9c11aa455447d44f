"""Shape contracts, dry runs and explanations for PyTorch's shape errors."""

from importlib import import_module as _import_module

__version__ = "0.2.0"

__all__ = [
    "ContractError",
    "Edit",
    "Finding",
    "Fix",
    "ShapeError",
    "ShapeWarning",
    "Trace",
    "attach",
    "build",
    "contract",
    "expect",
    "explain",
    "infer_in_features",
    "install_import_hook",
    "mode",
    "nn",
    "reveal_shape",
    "set_mode",
    "shape",
    "strip",
    "trace",
]

# Names load on first use, so that the mypy and pytest plugins start without torch.
_HOMES = {
    "ContractError": "findings.errors",
    "Edit": "findings.finding",
    "Finding": "findings.finding",
    "Fix": "findings.finding",
    "ShapeError": "findings.errors",
    "ShapeWarning": "findings.errors",
    "Trace": "dryrun.table",
    "attach": "contracts.attached",
    "build": "dryrun.building",
    "contract": "contracts.decorator",
    "expect": "contracts.inline",
    "explain": "diagnose.explaining",
    "infer_in_features": "dryrun.infer",
    "install_import_hook": "contracts.importing",
    "mode": "contracts.modes",
    "reveal_shape": "contracts.reveal",
    "set_mode": "contracts.modes",
    "shape": "contracts.validator",
    "strip": "nn._strip",
    "trace": "dryrun.tracing",
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext shapecontracts`: every later cell runs under `explain`."""
    _import_module(f"{__name__}.notebook").load(shell)


def unload_ipython_extension(shell: object) -> None:
    _import_module(f"{__name__}.notebook").unload(shell)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import nn
    from .contracts.attached import attach
    from .contracts.decorator import contract
    from .contracts.importing import install_import_hook
    from .contracts.inline import expect
    from .contracts.modes import mode, set_mode
    from .contracts.reveal import reveal_shape
    from .contracts.validator import shape
    from .diagnose.explaining import explain
    from .dryrun.building import build
    from .dryrun.infer import infer_in_features
    from .dryrun.table import Trace
    from .dryrun.tracing import trace
    from .findings.errors import ContractError, ShapeError, ShapeWarning
    from .findings.finding import Edit, Finding, Fix
    from .nn._strip import strip
else:

    def __getattr__(name: str) -> object:
        if name == "nn":
            return _import_module(f"{__name__}.nn")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
