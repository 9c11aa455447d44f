"""An analysis, as it applies to what one file or cell holds now."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from pygls.uris import from_fs_path
from pygls.workspace import PositionCodec

from ..findings.cells import file_of
from ..findings.finding import Span
from .analyst import Analysis
from .documents import Part
from .texts import Drift, Text

T = TypeVar("T")


class View:
    """`path` is the part's in the report, and `parts` has all that is open, by URI."""

    def __init__(self, analysis: Analysis, path: str, parts: Mapping[str, Part], codec: PositionCodec) -> None:
        self.analysis, self.report, self.path = analysis, analysis.report, path
        self._parts, self._codec = parts, codec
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

    def still_there(self, spots: Mapping[Span, T]) -> Iterator[tuple[Span, T]]:
        """Those of this part, where they stand now."""
        for span, spot in spots.items():
            if span.path == self.path and (now := self.drift.span(span)):
                yield now, spot
