"""Progress bars, which hand on what they are given."""

from typing import TYPE_CHECKING, Any

from ..values.base import Bystander
from .registry import also_known_as, follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

also_known_as("tqdm", *within("tqdm", "auto autonotebook notebook std"))
harmless("tqdm", "rich")


class Bar(Bystander):
    title = "a progress bar"

    def __init__(self, iterable: Any) -> None:
        self.iterable = iterable

    def iterate(self, run: "Run") -> Any:
        return run.iterate(self.iterable)

    def length(self, run: "Run") -> Any:
        return run.length(self.iterable)

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def joined(self, run: "Run", other: "Bar") -> Any:
        return self if run.join_all([self.iterable, other.iterable]) is self.iterable else None


@follows("tqdm.tqdm", "tqdm.tqdm_notebook", "rich.progress.track", takes_hidden=True)
def _bar(run: "Run", iterable: Any = None, *args: Any, **options: Any) -> Bar:
    return Bar(iterable)


@follows("tqdm.trange")
def _range(run: "Run", *bounds: Any, **options: Any) -> Bar:
    return Bar(run.call(run.external("builtins.range"), list(bounds)))
