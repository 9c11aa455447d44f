"""The edit that silences a rule on one line."""

import contextlib
import tokenize
from collections.abc import Sequence

from ..findings.finding import Edit
from ..findings.ignores import COMMENT


def silencing(path: str, lines: Sequence[str], number: int, rule: str) -> list[Edit]:
    """No edit where the line can't take a comment."""
    line = lines[number - 1]
    comment = COMMENT.search(line)
    if comment and comment[1] is not None:
        return [Edit(path, number, comment.end(1), number, comment.end(1), f", {rule}" if comment[1] else rule)]
    if not _can_take_a_comment(lines, number):
        return []
    return [Edit(path, number, len(line.rstrip()), number, len(line), f"  # shapecontracts: ignore[{rule}]")]


def _can_take_a_comment(lines: Sequence[str], number: int) -> bool:
    """Not if it ends in a backslash, or inside a string."""
    tokens = tokenize.generate_tokens((f"{line}\n" for line in lines).__next__)
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # as at a cell's magic
        return any(token.type in (tokenize.NL, tokenize.NEWLINE) and token.start[0] == number for token in tokens)
    return False
