"""What the check of a file gives. No torch here."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..findings.finding import Finding, Place, Span, finding_at
from .shapes.known import LayerSpot, TensorSpot, distinct
from .source import Source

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


class Callers(NamedTuple):
    """The project's scripts that have had a say in a report's shapes."""

    scripts: Sequence[Source]
    are_all: bool
    own_shapes: Mapping[Span, TensorSpot]  # as they were without them


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    # For each finding, the line that fails. It may be in another file, and so be reported by several.
    roots: list[Place] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    followed_elsewhere: list[Place] = field(default_factory=list)  # functions of other files, followed fully from here
    shapes: dict[Span, TensorSpot] = field(default_factory=dict)
    layers: dict[Span, LayerSpot] = field(default_factory=dict)
    depends_on_callers: bool = False  # other files' calls are likely to change its shapes
    callers: Callers | None = None

    def add(self, finding: Finding, root: Place | None = None) -> None:
        self.findings.append(finding)
        self.roots.append(root or Place(finding.path, finding.line))

    def so_far(self) -> "Report":
        """Its findings, in a report that another thread may read."""
        return Report(self.findings[:], self.roots[:], self.coverage[:])

    def budget_notes(self) -> list[Finding]:
        """For an editor, which has no summary to say what has gone unchecked."""
        notes = {}
        for item in self.coverage:
            if item.loss and item.loss.is_cut_short:
                message = f"{item.name} is not checked to its end: {item.loss.reason}"
                notes[item.place] = finding_at(item.place, "budget", message, severity="note")
        return list(notes.values())


def with_calls_from(own: Report, callers: Report, scripts: Sequence[Source], are_all: bool) -> Report:
    """A file's report, with the shapes that other files' scripts give it. Real calls outrank made-up ones."""
    shapes = dict(own.shapes)
    for span, theirs in callers.shapes.items():
        ours = shapes.get(span, TensorSpot())
        if ours.shapes and not ours.is_made_up:
            both, others = distinct([*ours.shapes, *theirs.shapes]), ours.others | theirs.others
            shapes[span] = ours._replace(shapes=both, gap=ours.gap or theirs.gap, others=others)
        elif ours.shape and not theirs.shape:  # for the calls that are unknown, any input that fits has to do
            shapes[span] = ours._replace(shapes=distinct([*ours.shapes, *theirs.shapes]))
        else:
            shapes[span] = theirs
    layers = own.layers | callers.layers
    return dataclasses.replace(own, shapes=shapes, layers=layers, callers=Callers(scripts, are_all, own.shapes))
