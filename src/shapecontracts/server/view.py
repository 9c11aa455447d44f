"""An analysis, as it applies to what one file or cell holds now."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from pygls.uris import from_fs_path
from pygls.workspace import PositionCodec

from ..findings.cells import file_of
from ..findings.finding import Span
from ..static.report import Report
from ..static.shapes.known import TensorSpot
from ..static.source import UNREADABLE, decoded
from .analyst import Analysis
from .documents import Part
from .texts import Drift, Text

T = TypeVar("T")


class View:
    """`path` is the part's in the report, and `parts` has all that is open, by URI.

    `earlier` has the shapes that the callers gave last, or each key would swap those for made-up ones for a while.
    They stand wherever the file alone gives what it gave then.
    """

    def __init__(
        self,
        analysis: Analysis,
        path: str,
        parts: Mapping[str, Part],
        codec: PositionCodec,
        earlier: "View | None" = None,
    ) -> None:
        self.analysis, self.report, self.path = analysis, analysis.report, path
        self._parts, self._codec, self._earlier = parts, codec, earlier
        drift = self.drift_of(path)
        assert drift is not None
        self.uri, self.drift, self.text = self.uri_of(path), drift, drift.now

    def _as_checked(self, path: str) -> tuple[str, Text] | None:
        version = self.analysis.versions.get(file_of(path))
        return version.parts.get(path) if version else None

    def uri_of(self, path: str) -> str:
        checked = self._as_checked(path)
        return checked[0] if checked else from_fs_path(file_of(path)) or ""

    def drift_of(self, path: str) -> Drift | None:
        """For any path of the report. None if its text isn't at hand."""
        checked = self._as_checked(path)
        if checked is None and path not in self.analysis.on_disk:
            return None
        then = checked[1] if checked else Text(self.analysis.on_disk[path], self._codec)
        part = self._parts.get(self.uri_of(path))
        return Drift(then, part.text if part else then)

    def is_as_checked(self, path: str) -> bool:
        """A closed file may have changed without a word from the editor."""
        drift = self.drift_of(path)
        if drift is None or not drift.is_none:
            return False
        try:
            return self.uri_of(path) in self._parts or decoded(Path(path).read_bytes()) == drift.then.content
        except UNREADABLE:
            return False

    def other_cells(self) -> list[str]:
        parts = self.analysis.versions[self.analysis.path].parts
        return [text.code for path, (_, text) in parts.items() if path != self.path]

    def spots(self, pick: Callable[[Report], Mapping[Span, T]]) -> dict[Span, T]:
        """Those of this part, where they stand now."""
        spots = {now: spot for _, now, spot in self._still_there(pick(self.report))}
        earlier = self._earlier
        if earlier and (callers := earlier.report.callers):
            for then, now, spot in earlier._still_there(pick(earlier.report)):
                is_the_same_line = earlier.drift.then.line(then.line) == self.text.line(now.line)
                if is_the_same_line and _words(callers.own_shapes.get(then)) == _words(spots.get(now)):
                    spots[now] = spot
        return spots

    def _still_there(self, spots: Mapping[Span, T]) -> list[tuple[Span, Span, T]]:
        own = ((span, spot) for span, spot in spots.items() if span.path == self.path)
        return [(span, now, spot) for span, spot in own if (now := self.drift.span(span))]


def _words(spot: object) -> list[str]:
    return [shape.text for shape in spot.shapes] if isinstance(spot, TensorSpot) else []
