"""Why a checkpoint doesn't fit a model. Only its keys and shapes are looked at."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torch import nn

from ..dims.display import as_tuple, count
from ..findings.candidates import HERE, Candidate, Change, Evidence, SetArgument, Wrap
from ..findings.sites import Site
from .constructors import set_argument
from .operation import Cause, Diagnosis, Layer, Remedy, Sizes, proposed

RULE = "checkpoint"
Shapes = Mapping[str, Sizes]
_WRAPPERS = {"module.": "DataParallel or DistributedDataParallel", "_orig_mod.": "torch.compile"}
_MOST_LAYERS_EDITED = 6
# For each axis of a layer's weight, the argument that sets it.
_ARGUMENTS: dict[type, tuple[str, ...]] = {
    nn.Linear: ("out_features", "in_features"),
    nn.Embedding: ("num_embeddings", "embedding_dim"),
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), ("out_channels", "in_channels")),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), ("in_channels", "out_channels")),
}


class Loading(NamedTuple):
    model: nn.Module
    own: Shapes
    stored: Shapes
    parts: Mapping[str, Shapes]  # the entries of the checkpoint that are dicts of tensors themselves
    is_strict: bool
    argument: Site | None  # the expression for the checkpoint
    settings: Mapping[str, object]  # the model's, if it is a library's


def misfit(loading: Loading) -> Diagnosis | None:
    shared = [key for key in loading.own if key in loading.stored]
    if wrong := [key for key in shared if loading.own[key] != loading.stored[key]]:
        return _other_sizes(loading, wrong)
    return _whole_checkpoint(loading) or _prefixed(loading) or _other_keys(loading)


def _renamings(own: Shapes, stored: Shapes) -> Iterator[tuple[str, str]]:
    """Each way to the model's very keys and shapes: what is wrong in words, and the code for a key."""
    for prefix, wrapper in _WRAPPERS.items():
        if {key.replace(prefix, ""): shape for key, shape in stored.items()} == own != stored:
            is_at_start = all(prefix not in key.removeprefix(prefix) for key in stored)
            code = f'key.removeprefix("{prefix}")' if is_at_start else f'key.replace("{prefix}", "")'
            yield f'its keys have "{prefix}" in them, from {wrapper}', code
        if {prefix + key: shape for key, shape in stored.items()} == own:
            yield f'its keys lack the "{prefix}" that {wrapper} has added', f'"{prefix}" + key'
    prefix = os.path.commonprefix(list(stored)).rpartition(".")[0] + "."  # noqa: RUF071 (these are no paths)
    for length in range(1, prefix.count(".") + 1):
        start = ".".join(prefix.split(".")[:length]) + "."
        if {key.removeprefix(start): shape for key, shape in stored.items()} == own != stored and '"' not in start:
            yield f'its keys start with "{start}"', f'key.removeprefix("{start}")'


def _renamed(code: str, checkpoint: str = "$x") -> str:
    return f"{{{code}: value for key, value in {checkpoint}.items()}}"


def _prefixed(loading: Loading) -> Diagnosis | None:
    reason, code = next(_renamings(loading.own, loading.stored), ("", ""))
    if not reason:
        return None
    fix = Candidate(f"rename each key to {code}", (Wrap(loading.argument, _renamed(code)),), is_proven=True)
    return Diagnosis(RULE, f"the checkpoint fits {type(loading.model).__name__}, but {reason}", (), proposed(fix))


def _whole_checkpoint(loading: Loading) -> Diagnosis | None:
    fixes = []
    for name, stored in loading.parts.items():
        entry, renaming = f"$x[{_quoted(name)}]", next(_renamings(loading.own, stored), None)
        if renaming or stored.keys() == loading.own.keys():
            change = Wrap(loading.argument, _renamed(renaming[1], entry) if renaming else entry)
            condition = "those are the weights to load"
            fixes.append(Candidate(f"load its entry {_quoted(name)}", (change,), condition=condition, is_proven=True))
    message = "load_state_dict is given a whole checkpoint, which holds the weights in one of its entries"
    return Diagnosis(RULE, message, (), proposed(*fixes)) if fixes else None


def _quoted(text: str) -> str:
    return f'"{text}"' if text.isprintable() and not set(text) & set('"\\$') else repr(text)


def _other_keys(loading: Loading) -> Diagnosis | None:
    missing = [key for key in loading.own if key not in loading.stored]
    extra = [key for key in (*loading.stored, *loading.parts) if key not in loading.own]
    phrases = [
        f"{verb} {count(len(keys), 'tensor')} {whose}, such as {keys[0]}"
        for keys, verb, whose in ((missing, "lacks", "of the model"), (extra, "has", "that the model lacks"))
        if keys
    ]
    return Diagnosis(RULE, f"the checkpoint {', and '.join(phrases)}") if phrases and loading.is_strict else None


def _other_sizes(loading: Loading, wrong: list[str]) -> Diagnosis:
    pairs = Counter(pair for key in wrong for pair in zip(loading.stored[key], loading.own[key], strict=False))
    stored, own = max(pairs or [(0, 0)], key=lambda pair: (pair[0] != pair[1], pairs[pair]))
    key = next((key for key in wrong if own in loading.own[key] and stored in loading.stored[key]), wrong[0])
    more = f", and {count(len(wrong) - 1, 'other tensor')} {'differs' if len(wrong) == 2 else 'differ'} too"
    message = (
        f"{key} is {as_tuple(loading.stored[key])} in the checkpoint, "
        f"but {as_tuple(loading.own[key])} in this {type(loading.model).__name__}{more if wrong[1:] else ''}"
    )
    remedy = _as_it_was_built(loading, wrong, stored, own)
    head = list(loading.own)[-1].rpartition(".")[0]
    if head and all(key.startswith(f"{head}.") for key in wrong):
        remedy = remedy.also(_without_head(loading, head))
    return Diagnosis(RULE, message, (), remedy)


def _as_it_was_built(loading: Loading, wrong: list[str], stored: int, own: int) -> Remedy:
    """The data may not suit the checkpoint's sizes either, so this is never sure."""
    traits = {"condition": "the checkpoint is of this very model", "is_guess": True, "is_proven": True}
    if setting := next((name for name, value in loading.settings.items() if value == own), None):
        cause = Cause(keyword=setting, remark=f"{setting} is set here")
        return proposed(Candidate(f"{setting}={stored}"), causes=[cause]).marked(**traits)
    changes = []
    for key in (key for key in wrong if key.rpartition(".")[2] == "weight"):
        module = loading.model.get_submodule(key.rpartition(".")[0])
        names = next((names for kind, names in _ARGUMENTS.items() if isinstance(module, kind)), ())
        for name, pair in zip(names, zip(loading.stored[key], loading.own[key], strict=False), strict=False):
            if pair == (stored, own):
                change = set_argument(Layer(module, loading.model), name, stored)
                changes.append(dataclasses.replace(change, is_at_source=True))
    if not changes:
        return Remedy()
    fix = Candidate(f"build it with {changes[0].name}={stored}, not {own}", tuple(changes[:_MOST_LAYERS_EDITED]))
    return proposed(fix, causes=[Cause(changes[0].at, changes[0].name)]).marked(**traits)


def _without_head(loading: Loading, head: str) -> Candidate:
    """`strict=False` shows that some weights are meant to be left out, but it doesn't cover other shapes."""
    code = f"{{key: value for key, value in $x.items() if not key.startswith({_quoted(f'{head}.')})}}"
    changes: list[Change] = [Wrap(loading.argument, code)]
    if loading.is_strict:
        changes.append(SetArgument(HERE, "strict", 1, False))
    return Candidate(
        f"load all but the head, {head}",
        tuple(changes),
        Evidence.USUAL if loading.is_strict else Evidence.STRONG,
        "the head is trained anew",
        is_guess=loading.is_strict,
        is_proven=True,
    )
