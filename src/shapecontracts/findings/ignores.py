"""`# shapecontracts: ignore[rule]`"""

import re

from .finding import Finding

_COMMENT = re.compile(r"#\s*shapecontracts:\s*ignore(?:\[([^\]]*)\])?")


def is_ignored(finding: Finding) -> bool:
    comment = _COMMENT.search(finding.source)
    return bool(comment and (comment[1] is None or finding.rule in map(str.strip, comment[1].split(","))))
