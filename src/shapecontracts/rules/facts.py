"""What is known of each of torch's operations, by name. One more operation is one more word in this table."""

import enum
from typing import NamedTuple


class Trait(enum.Flag):
    NONE = 0
    BROADCASTS = enum.auto()  # its tensors are broadcast together
    REDUCES = enum.auto()
    KEEPS_SHAPE = enum.auto()  # the result has the first tensor's shape, whatever the other arguments
    REORDERS = enum.auto()  # it only moves axes
    RESHAPES = enum.auto()
    CUTS = enum.auto()  # it gives parts of the first tensor
    TAKES_SIZES = enum.auto()  # its whole-number arguments are sizes
    TAKES_DIMS = enum.auto()  # its positional arguments are axes
    ONE_DTYPE = enum.auto()  # its tensors must share a dtype
    FLOATS_ONLY = enum.auto()
    SETS_DTYPE = enum.auto()  # the result's dtype doesn't follow from the first tensor's
    TRANSPOSED = enum.auto()  # a convolution that enlarges
    TRUSTED = enum.auto()  # the fake kernel refuses just what the real one does


class Facts(NamedTuple):
    family: str = ""  # operations of a family are judged by one rule
    traits: Trait = Trait.NONE
    tensors: tuple[str, ...] = ()  # the parameters that take tensors, in order
    sides: int = 0  # how many axes its window slides over


T = Trait
_PAIR = ("input", "target", "weight")
_ROWS: list[tuple[str, Facts]] = [
    ("linear", Facts("linear", T.ONE_DTYPE, ("input", "weight", "bias"))),
    ("embedding", Facts("embedding", T.SETS_DTYPE, ("input", "weight"))),
    *(
        (f"conv{kind}{n}d", Facts("convolution", T.ONE_DTYPE | trait, ("input", "weight", "bias"), n))
        for kind, trait in (("", T.NONE), ("_transpose", T.TRANSPOSED))
        for n in (1, 2, 3)
    ),
    *((f"max_pool{n}d avg_pool{n}d", Facts("pooling", T.TAKES_SIZES, sides=n)) for n in (1, 2, 3)),
    *((f"adaptive_avg_pool{n}d adaptive_max_pool{n}d", Facts("", T.TAKES_SIZES)) for n in (1, 2, 3)),
    ("batch_norm instance_norm", Facts("channel_norm", T.KEEPS_SHAPE)),
    ("layer_norm", Facts("layer_norm", T.KEEPS_SHAPE)),
    ("rms_norm", Facts("rms_norm", T.KEEPS_SHAPE)),
    ("group_norm", Facts("group_norm", T.KEEPS_SHAPE)),
    ("recurrent", Facts("recurrent", T.ONE_DTYPE, ("input", "hx"))),  # the layer, of any kind
    ("lstm gru rnn_tanh rnn_relu", Facts("recurrent_kernel")),
    ("multi_head", Facts("multi_head", T.ONE_DTYPE, ("query", "key", "value"))),
    ("scaled_dot_product_attention", Facts("attention", T.ONE_DTYPE, ("query", "key", "value", "attn_mask"))),
    ("cross_entropy nll_loss", Facts("class_loss", tensors=_PAIR)),
    ("binary_cross_entropy binary_cross_entropy_with_logits", Facts("binary_loss", tensors=_PAIR)),
    ("mse_loss l1_loss smooth_l1_loss huber_loss kl_div poisson_nll_loss", Facts("regression_loss", tensors=_PAIR)),
    ("ctc_loss", Facts("ctc_loss", tensors=("log_probs", "targets", "input_lengths", "target_lengths"))),
    (
        "add sub subtract mul multiply div divide true_divide truediv floordiv floor_divide remainder mod fmod pow "
        "and or xor bitwise_and bitwise_or maximum minimum lerp addcmul addcdiv atan2 hypot xlogy copy "
        "cosine_similarity",
        Facts("elementwise", T.BROADCASTS, ("input", "other")),
    ),
    (
        "eq ne lt le gt ge logical_and logical_or logical_xor isclose allclose",
        Facts("elementwise", T.BROADCASTS | T.SETS_DTYPE, ("input", "other")),
    ),
    ("where", Facts("elementwise", T.BROADCASTS, ("condition", "input", "other"))),
    ("masked_fill", Facts("elementwise", T.BROADCASTS, ("input", "mask", "value"))),
    ("min max", Facts("elementwise", T.BROADCASTS | T.REDUCES | T.TAKES_DIMS, ("input", "other"))),
    ("sum amax amin logsumexp prod median", Facts("", T.REDUCES | T.TAKES_DIMS)),
    ("mean", Facts("", T.REDUCES | T.TAKES_DIMS | T.FLOATS_ONLY)),
    ("argmax argmin", Facts("", T.REDUCES | T.TAKES_DIMS | T.SETS_DTYPE)),
    (
        "nansum nanmean std var norm vector_norm linalg_vector_norm linalg_norm any all count_nonzero",
        Facts("", T.REDUCES),
    ),
    ("softmax log_softmax", Facts("", T.KEEPS_SHAPE | T.TAKES_DIMS | T.FLOATS_ONLY)),
    (
        "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign sigmoid logsigmoid tanh hardtanh "
        "hardswish hardsigmoid threshold dropout dropout1d dropout2d dropout3d alpha_dropout normalize "
        "gumbel_softmax clamp clamp_min clamp_max clip nan_to_num abs neg sign exp log log1p log2 log10 sqrt rsqrt "
        "square sin cos round floor ceil cumsum cumprod flip roll tril triu clone detach contiguous "
        "zeros_like ones_like empty_like full_like rand_like randn_like",
        Facts("", T.KEEPS_SHAPE),
    ),
    ("float double half bfloat16 long int short bool byte char", Facts("cast", T.KEEPS_SHAPE | T.SETS_DTYPE)),
    (
        "kaiming_uniform kaiming_normal uniform normal trunc_normal constant fill zero random exponential",
        Facts("fill"),  # when it works in place
    ),
    ("randn rand zeros ones empty new_zeros new_ones new_empty", Facts("factory", T.TAKES_SIZES | T.SETS_DTYPE)),
    ("full randint new_full", Facts("filled_factory", T.SETS_DTYPE)),  # one argument is the shape; others are values
    ("arange eye randperm linspace one_hot multinomial", Facts("", T.TAKES_SIZES | T.SETS_DTYPE)),
    ("interpolate upsample pad unfold tile repeat_interleave", Facts("", T.TAKES_SIZES)),
    ("chunk", Facts("", T.CUTS | T.TAKES_SIZES)),
    ("split narrow", Facts("", T.CUTS | T.TAKES_SIZES | T.TRUSTED)),
    ("tensor_split", Facts("", T.CUTS)),
    ("getitem", Facts("index", T.CUTS | T.TRUSTED)),
    ("setitem", Facts("index", T.TRUSTED)),
    ("cat", Facts("cat")),
    ("stack", Facts("stack")),
    ("matmul mm bmm mv dot", Facts("product", T.ONE_DTYPE, ("input", "other", "mat2", "vec", "tensor"))),
    ("einsum", Facts("einsum")),
    ("view reshape", Facts("view", T.RESHAPES | T.TAKES_SIZES)),
    ("flatten", Facts("", T.RESHAPES | T.TAKES_DIMS)),
    ("transpose permute", Facts("", T.REORDERS | T.TAKES_DIMS)),
    ("t", Facts("", T.REORDERS | T.TRUSTED)),
    ("T mT", Facts("", T.REORDERS)),
    ("squeeze unsqueeze size", Facts("", T.TAKES_DIMS)),
    ("unflatten", Facts("unflatten", T.TAKES_SIZES | T.TRUSTED)),
    ("expand repeat topk", Facts("", T.TAKES_SIZES | T.TRUSTED)),
    ("expand_as", Facts("expansion", T.TRUSTED)),
    ("view_as reshape_as select pixel_shuffle outer", Facts("", T.TRUSTED)),
    ("gather index_select", Facts("lookup", T.TRUSTED, ("input", "index"))),
    ("scatter scatter_add index_add", Facts("lookup", tensors=("input", "index", "src", "source"))),
]
FACTS = {name: facts for names, facts in _ROWS for name in names.split()}
_NOTHING = Facts()


def facts_of(name: str) -> Facts:
    return FACTS.get(name, _NOTHING)


def having(trait: Trait) -> frozenset[str]:
    return frozenset(name for name, facts in FACTS.items() if trait in facts.traits)


def of_family(*families: str) -> frozenset[str]:
    return frozenset(name for name, facts in FACTS.items() if facts.family in families)


ELEMENTWISE = having(T.BROADCASTS)
REDUCTIONS = having(T.REDUCES)
RESHAPES = having(T.RESHAPES)
CUTS = having(T.CUTS)
TRANSPOSES = having(T.REORDERS)
VIEWS = of_family("view")
CONVOLUTIONS = of_family("convolution")
RECURRENT = of_family("recurrent_kernel")
CLASS_LOSSES = of_family("class_loss")
BINARY_LOSSES = of_family("binary_loss")
REGRESSION_LOSSES = of_family("regression_loss")
LOSSES = CLASS_LOSSES | BINARY_LOSSES | REGRESSION_LOSSES
