"""Edits that turn a value into the kind of tensor that is wanted."""

from collections.abc import Sequence

from ..dims.matching import Shape

# In order of preference, for when several dtypes would do.
_CASTS = {
    "float32": ".float()",
    "int64": ".long()",
    "bool": ".bool()",
    "float64": ".double()",
    "float16": ".half()",
    "bfloat16": ".bfloat16()",
    "int32": ".int()",
    "uint8": ".to(torch.uint8)",
    "complex64": ".to(torch.complex64)",
}


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def cast_fix(name: str, wanted: Sequence[str], is_numpy: bool = False) -> str:
    """The cast of `name` to the most usual of the wanted dtypes."""
    dtype = next((dtype for dtype in _CASTS if dtype in wanted), wanted[0])
    return f"{name}.astype({dtype!r})" if is_numpy else name + _CASTS.get(dtype, f".to(torch.{dtype})")


def pad_fix(name: str, shapes: Sequence[Shape]) -> str | None:
    """Padding for sequences that differ in their length alone."""
    if not all(shapes) or len({tuple(shape[1:]) for shape in shapes}) > 1 or len({shape[0] for shape in shapes}) < 2:
        return None
    return f"nn.utils.rnn.pad_sequence({name}, batch_first=True)"
