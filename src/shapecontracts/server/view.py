"""An analysis, as it applies to what one file or cell holds now."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from pygls.uris import from_fs_path
from pygls.workspace import PositionCodec

from ..findings.cells import file_of
from ..findings.finding import Span
from ..static.report import Report
from .analyst import Analysis
from .documents import Part
from .texts import Drift, Text

T = TypeVar("T")


class View:
    """`path` is the part's in the report, and `parts` has all that is open, by URI.

    `earlier` has the shapes that the callers gave last, or each key would swap those for made-up ones for a while.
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

    def spots(self, pick: Callable[[Report], Mapping[Span, T]]) -> dict[Span, T]:
        """Those of this part, where they stand now."""
        spots = {now: spot for _, now, spot in self._still_there(pick(self.report))}
        if earlier := self._earlier:
            for then, now, spot in earlier._still_there(pick(earlier.report)):
                if earlier.drift.then.line(then.line) == self.text.line(now.line):
                    spots[now] = spot
        return spots

    def _still_there(self, spots: Mapping[Span, T]) -> list[tuple[Span, Span, T]]:
        own = ((span, spot) for span, spot in spots.items() if span.path == self.path)
        return [(span, now, spot) for span, spot in own if (now := self.drift.span(span))]
