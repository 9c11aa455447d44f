"""Shape contracts, dry runs and explanations for PyTorch's shape errors."""

from importlib import import_module as _import_module

__version__ = "0.1.0"

__all__ = [
    "ContractError",
    "Finding",
    "ShapeError",
    "ShapeWarning",
    "attach",
    "contract",
    "expect",
    "infer_in_features",
    "mode",
    "set_mode",
    "shape",
]

# Names load on first use, so that the mypy and pytest plugins start without torch.
_HOMES = {
    "ContractError": "findings.errors",
    "Finding": "findings.finding",
    "ShapeError": "findings.errors",
    "ShapeWarning": "findings.errors",
    "attach": "contracts.attached",
    "contract": "contracts.decorator",
    "expect": "contracts.inline",
    "infer_in_features": "dryrun.infer",
    "mode": "contracts.modes",
    "set_mode": "contracts.modes",
    "shape": "contracts.validator",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .contracts.attached import attach
    from .contracts.decorator import contract
    from .contracts.inline import expect
    from .contracts.modes import mode, set_mode
    from .contracts.validator import shape
    from .dryrun.infer import infer_in_features
    from .findings.errors import ContractError, ShapeError, ShapeWarning
    from .findings.finding import Finding
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
