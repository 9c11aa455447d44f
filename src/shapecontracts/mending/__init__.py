"""Tries candidate fixes with the static checker, and ranks those that pass."""

from typing import TYPE_CHECKING

from ..findings.drafts import Draft
from ..findings.finding import Finding, Place
from ..static.project import Project
from ..static.source import Source

if TYPE_CHECKING:
    from ..static.entries import Entry


def mend(draft: Draft, failing: Place, project: Project, source: Source, entry: "Entry") -> Finding:
    """What a Workspace is given, to have its fixes tried."""
    from .checked import mended  # imports torch

    return mended(draft, failing, project, source, entry)
