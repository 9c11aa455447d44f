"""What an axis is for where no operation tells: as such tensors usually are."""

import re
from collections.abc import Sequence

import torch

from ..rules.roles import ATTENTION, BATCH, SIDES, Roles

_SMALLEST_SIDE = 5
_SCORES = re.compile(r"logit|prob|score|pred", re.IGNORECASE)
# A word for a tensor, and the roles of its last axes.
_BY_SPELLING: list[tuple[str, Roles]] = [
    (r"head|cache|past|kv|att|^[qkv]\b|quer|key|value", ATTENTION),
    (r"edge_index", ("ends", "edges")),
    (r"edge", ("edges", "features")),
    (r"box", ("boxes", "coords")),
    (r"points|xyz|cloud", ("points", "coords")),
    (r"wav|audio|signal", (BATCH, "samples")),
]


def spelled_roles(rank: int, words: str) -> Roles:
    """By the words that go with the tensor."""
    for pattern, roles in _BY_SPELLING:
        if re.search(pattern, words, re.IGNORECASE) and (rank == len(roles) or (rank == 3 and roles[0] != BATCH)):
            return [*[None] * (rank - len(roles)), *roles]
    return [None] * rank


def is_one_sample(rank: int, word: str) -> bool:
    """Whether its name says that it has no batch."""
    is_image = rank == 3 and re.search(r"image|img|photo", word, re.IGNORECASE) is not None
    return is_image or spelled_roles(rank, word)[0] not in (None, BATCH)


def usual_roles(shape: Sequence[int], dtype: torch.dtype, words: str, has_batch: bool) -> list[str]:
    """For a tensor with no batch axis left in `shape`."""
    is_whole = not dtype.is_floating_point and not dtype.is_complex
    last = "classes" if _SCORES.search(words) else "features"
    is_image = len(shape) >= 2 and min(shape[:2]) >= _SMALLEST_SIDE
    match len(shape):
        case 0:
            return []
        case 1 if has_batch:
            return ["seq" if is_whole else last]
        case 1:
            return ["length"]
        case 2 if is_whole and is_image:
            return ["height", "width"]
        case 2:
            return ["seq" if has_batch else "rows", "cols" if is_whole else last]
        case 3 if is_image and shape[-1] < _SMALLEST_SIDE:
            return ["height", "width", "channels"]
        case 4 if not has_batch:
            return ["n", "channels", *SIDES[2]]
        case 3 | 4:
            return ["channels", *SIDES[len(shape) - 1]]
    return [f"dim{axis}" for axis in range(len(shape))]
