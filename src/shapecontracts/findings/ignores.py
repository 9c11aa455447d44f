"""`# shapecontracts: ignore[rule]`"""

import re

from .finding import Finding

COMMENT = re.compile(r"#\s*shapecontracts:\s*ignore(?:\[([^\]]*)\])?")


def is_ignored(finding: Finding) -> bool:
    return silences(finding.source, finding.rule)


def silences(line: str, rule: str | None = None) -> bool:
    """Whether the line's comment silences this rule; with none, whether it has such a comment at all."""
    comment = COMMENT.search(line)
    if comment is None or comment[1] is None or rule is None:
        return comment is not None
    return rule in map(str.strip, comment[1].split(","))
