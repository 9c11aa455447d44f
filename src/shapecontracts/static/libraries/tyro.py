"""tyro, which makes a command line of a dataclass or of a function's parameters."""

from typing import TYPE_CHECKING, Any

from ..values.classes import Class
from ..values.functions import Function
from .registry import follows

if TYPE_CHECKING:
    from ..run import Run


@follows("tyro.cli")
def _cli(run: "Run", target: Any) -> Any:
    if run.project.arguments or not isinstance(target, Class | Function):
        return NotImplemented
    if isinstance(target, Class):
        required = [name for name, (_, line) in target.fields.items() if line.value is None]
    else:
        required = [argument.arg for argument in target.node.args.args if argument.arg not in target.defaults]
    return run.call(target, [], {name: run.made_up(name, "setting") for name in required})
