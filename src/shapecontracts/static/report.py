"""What the check of a file gives. No torch here."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..findings.finding import Finding, Place, Span

Extent = Literal["fully", "partly", "not at all"]
EXTENTS: tuple[Extent, ...] = ("fully", "partly", "not at all")


class Loss(NamedTuple):
    """Where shapes were first lost, the root cause, and what would help."""

    place: Place
    reason: str
    hint: str = ""
    is_cut_short: bool = False  # by a budget, so the code after it is unchecked


class Coverage(NamedTuple):
    """How far a script, or a function that deals in tensors, was followed."""

    name: str
    kind: Literal["script", "forward", "function"]
    place: Place
    extent: Extent
    is_annotated: bool = False
    loss: Loss | None = None


class KnownShape(NamedTuple):
    """A word for each axis: a size, a name, a formula, or `_`."""

    axes: tuple[str, ...]
    dtype: str | None  # None if it is only a guess


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    # For each finding, the line that fails. It may be in another file, and so be reported by several.
    roots: list[Place] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    followed_elsewhere: list[Place] = field(default_factory=list)  # functions of other files, followed fully from here
    shapes: dict[Span, list[KnownShape]] = field(default_factory=dict)

    def add(self, finding: Finding, root: Place | None = None) -> None:
        self.findings.append(finding)
        self.roots.append(root or Place(finding.path, finding.line))
