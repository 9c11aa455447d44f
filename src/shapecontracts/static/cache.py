"""Keeps a file's report on disk, until a file that was read for it, a setting or a library changes. No torch here."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..findings.finding import Edit, Finding, Fix, Note, Place
from .installed import LIBRARIES
from .report import Coverage, Loss, Report

Digests = dict[str, str]


def usual_folder() -> Path:
    if own := os.environ.get("SHAPECONTRACTS_CACHE_DIR"):
        return Path(own)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shapecontracts")


def versions() -> list[object]:
    """Of Python, of the libraries that are asked, and of our own files."""
    found: list[object] = [sys.version, sys.prefix]
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name} {importlib.metadata.version(name)}")
    return [*found, max(file.stat().st_mtime_ns for file in Path(__file__).parent.parent.rglob("*.py"))]


class Cache:
    """A cache that can't be read or written only costs time."""

    def __init__(self, folder: Path, settings: object) -> None:
        self._folder, self._settings = folder, settings

    @functools.cached_property
    def _key(self) -> str:
        hubs = [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE")]
        return repr((self._settings, os.getcwd(), hubs, versions()))

    def _file(self, path: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.json"

    def load(self, path: str, digest: Callable[[str], str]) -> tuple[Digests, Report] | None:
        try:
            entry = json.loads(self._file(path).read_bytes())
            if entry["key"] != self._key or any(digest(file) != before for file, before in entry["read"].items()):
                return None
            return entry["read"], _report(entry)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def store(self, path: str, digests: Digests, report: Report) -> None:
        entry = {**vars(report), "findings": list(map(dataclasses.asdict, report.findings)), "shapes": None}
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
                json.dump({"key": self._key, "read": digests, **entry}, file)
            os.replace(file.name, self._file(path))


def _finding(fields: dict[str, Any]) -> Finding:
    fixes = tuple(
        Fix(fix["title"], tuple(Edit(**edit) for edit in fix["edits"]), fix["is_sure"], tuple(fix["diff"]))
        for fix in fields["fixes"]
    )
    notes = tuple(map(Note._make, fields["notes"]))
    return dataclasses.replace(Finding(**fields), details=tuple(fields["details"]), notes=notes, fixes=fixes)


def _report(entry: dict[str, Any]) -> Report:
    findings = list(map(_finding, entry["findings"]))
    coverage = [
        Coverage(name, kind, Place(*place), extent, is_annotated, loss and Loss(Place(*loss[0]), *loss[1:]))
        for name, kind, place, extent, is_annotated, loss in entry["coverage"]
    ]
    roots, elsewhere = (list(map(Place._make, entry[key])) for key in ("roots", "followed_elsewhere"))
    return Report(findings, roots, coverage, elsewhere)
