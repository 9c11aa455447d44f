"""What `annotate` would change, and what it has to say."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..findings.finding import Finding, Place


class Remark(NamedTuple):
    place: Place
    message: str


@dataclass
class Outcome:
    contents: dict[str, bytes] = field(default_factory=dict)
    hints: int = 0
    functions: int = 0
    contracts: int = 0
    remarks: list[Remark] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)

    def add(self, other: "Outcome") -> None:
        self.contents |= other.contents
        self.hints += other.hints
        self.functions += other.functions
        self.contracts += other.contracts
        self.remarks += other.remarks
        self.faults += other.faults
