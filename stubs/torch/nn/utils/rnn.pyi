# The checker sees a packed sequence as the tensor of all its steps, which an RNN takes as one long sequence.
from jaxtyping import Shaped
from torch import Tensor

def pack_padded_sequence(
    input: Shaped[Tensor, "_ _ *features"], lengths: object, batch_first: bool = False, enforce_sorted: bool = True
) -> Shaped[Tensor, "steps *features"]: ...
def pack_sequence(
    sequences: list[Shaped[Tensor, "_ *features"]], enforce_sorted: bool = True
) -> Shaped[Tensor, "steps *features"]: ...
def pad_packed_sequence(
    sequence: Shaped[Tensor, "steps *features"],
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Shaped[Tensor, "_ _ *features"], Shaped[Tensor, "batch"]]: ...
