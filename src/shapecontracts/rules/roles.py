"""What an operation takes each axis of its first tensor for."""

from collections.abc import Sequence
from typing import Any

from .facts import CLASS_LOSSES, RECURRENT, facts_of

Roles = Sequence[str | None]

BATCH = "batch"
# The data gives these their sizes, so a setting that happens to give them one too is no name for them.
OF_DATA = frozenset({BATCH, "seq", "length", "depth", "height", "width"})
SIDES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}
ATTENTION = (BATCH, "heads", "seq", "head_dim")


def sure_roles(operation: str, args: tuple[Any, ...]) -> Roles:
    rank, sides = args[0].dim(), facts_of(operation).sides
    if sides:
        return (BATCH, "channels", *SIDES[sides])[-rank:]
    if rank == 3 and operation in RECURRENT:
        return (BATCH, "seq", None) if args[-1] is True else ("seq", BATCH, None)
    if rank == 3 and operation in ("multi_head", "multi_head_attention_forward"):  # our name, and torch's
        return "seq", BATCH, None
    if rank == 4 and operation == "scaled_dot_product_attention":
        return ATTENTION
    if rank >= 2 and operation in CLASS_LOSSES:
        return None, "classes", *(SIDES.get(rank - 2, ()) if rank > 3 else ())
    if rank == 2 and operation == "stft":
        return BATCH, "samples"
    return ()
