"""What went wrong in one run, as data, and its wording once all probes are in."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...findings.candidates import Candidate
from ...findings.drafts import Draft, proposing
from ...findings.finding import Finding
from ...findings.sites import Site
from ...rules.batches import in_last_batch
from ...rules.operation import Clash
from .probes import Probe
from .words import Wording


class Premise(NamedTuple):
    """A mark on a tensor whose shape would be another if one of these sizes were 1, as after a `squeeze`."""

    sizes: tuple[int, ...]


class LastBatch(NamedTuple):
    """A mark on a tensor that comes from a loader's short last batch."""

    loader: Site
    size: int
    usual: int


@dataclass(eq=False)
class Failure:
    rule: str
    clash: Clash  # the two sizes that disagree; None if no choice of sizes matters
    facts: Any  # what `render` makes the finding from
    render: Callable[[Any], Finding | None]
    layer: Hashable = None  # tells apart the layers that one expression calls
    numbers: tuple[Hashable, ...] = ()  # every size that had a say
    flattened: tuple[int, ...] = ()  # the axes whose product is the clash's first size
    marks: frozenset[Hashable] = frozenset()  # those of its tensors

    # Filled in by the run.
    site: Site = dataclasses.field(init=False)
    home: Site = dataclasses.field(init=False)  # the expression of the checked file that led there
    conditions: int = 0  # how many unknown conditions it stands under
    is_certain: bool = False  # nothing had been guessed yet
    is_silent: bool = False  # a real run would go on
    operations: int = 0  # how many had come before it
    choices: tuple[str, ...] = ()
    shared: frozenset[str] = frozenset()

    @property
    def is_about_axes(self) -> bool:
        return self.clash is None or self.rule == "no-such-axis"

    @property
    def key(self) -> Hashable:
        """The same for the same failure in another run."""
        return self.site.node(), self.layer


def worded(versions: Sequence[Failure], probes: Sequence[Probe]) -> Finding | None:
    finding = _in_names(versions, probes)
    last = next((mark for mark in versions[0].marks if isinstance(mark, LastBatch)), None)
    if finding is None or last is None:
        return finding
    return in_last_batch(finding, *last)


def _in_names(versions: Sequence[Failure], probes: Sequence[Probe]) -> Finding | None:
    """One failure as each probe has met it, in the names of the sizes. Text that only some agree on is left out."""
    plain = versions[0].render(versions[0].facts)
    if plain is None or len(versions) == 1:
        return plain
    in_names = _renderings(versions, probes, None)
    fixes = _agreed(in_names)
    tried = ", ".join(f"{probes[0].labels[name]}={probes[0].sizes[name]}" for name in _written_names(probes[0]))
    with_gaps = _renderings(versions, probes, "?")
    for findings in (in_names, [] if tried else with_gaps):
        if findings and len({finding.message for finding in findings}) == 1:
            return proposing((with_gaps or findings)[0], fixes)
    remark = f"with the sample sizes {tried}" if tried else "with sample sizes for those that the source leaves open"
    return proposing(dataclasses.replace(plain, details=(*plain.details, remark)), fixes)


def _agreed(findings: Sequence[Finding]) -> list[Candidate]:
    if not findings:
        return []
    each = [finding.candidates if isinstance(finding, Draft) else () for finding in findings]
    titles = [{candidate.title for candidate in candidates} for candidates in each]
    return [candidate for candidate in each[0] if all(candidate.title in own for own in titles)]


def _written_names(probe: Probe) -> list[str]:
    return [name for name in probe.labels if probe.kinds[name] != "data"]


def _renderings(versions: Sequence[Failure], probes: Sequence[Probe], unnamed: str | None) -> list[Finding]:
    """The finding with each probe leading in turn; none if a rule can't work with all of them."""
    findings = []
    for leading, failure in enumerate(versions):
        facts = Wording(probes, leading, unnamed).merged([version.facts for version in versions])
        with contextlib.suppress(ZeroDivisionError):  # by a size that is 0 in another probe
            findings.append(failure.render(facts))
    found = [finding for finding in findings if finding]
    return found if len(found) == len(versions) else []
