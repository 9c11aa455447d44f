"""Code that turns a value, `$x`, into the kind of tensor that is wanted."""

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
    "uint8": ".to($torch.uint8)",
    "complex64": ".to($torch.complex64)",
}
PADDED = "$nn.utils.rnn.pad_sequence($x, batch_first=True)"


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def cast_code(wanted: Sequence[str], is_numpy: bool = False) -> str:
    """The cast to the most usual of the wanted dtypes."""
    dtype = next((dtype for dtype in _CASTS if dtype in wanted), wanted[0])
    return f"$x.astype({dtype!r})" if is_numpy else "$x" + _CASTS.get(dtype, f".to($torch.{dtype})")


def can_be_padded(shapes: Sequence[Shape]) -> bool:
    """Whether they differ in their length alone."""
    if not all(shapes):
        return False
    lengths, item_shapes = {shape[0] for shape in shapes}, {tuple(shape[1:]) for shape in shapes}
    return len(lengths) > 1 and len(item_shapes) == 1
