"""What a DataLoader can stack, and what its short last batch does."""

import ast
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..dims.display import as_tuple, count
from ..findings.candidates import Candidate, Code, Evidence, SetArgument
from ..findings.drafts import Draft, proposing
from ..findings.finding import Finding, Note, finding_at
from ..findings.sites import Site
from .conversions import can_be_padded
from .operation import Sizes, first_difference

ONE_SHAPE = "give the samples one shape, or pass a collate_fn that pads them or keeps them in a list"


def in_last_batch(finding: Finding, loader: Site, size: int, usual: int) -> Finding:
    """The finding of a failure that all the full batches have passed."""
    note = Note(*loader.place(), f"only the last batch fails: it holds {count(size, 'sample')}, not {usual}")
    finding = dataclasses.replace(finding, notes=(note, *finding.notes)[:2])
    draft = finding if isinstance(finding, Draft) else proposing(finding, ())
    # Making the code take any batch beats losing samples, if it can be done.
    own = [
        dataclasses.replace(fix, needs_trial=fix.needs_trial or finding.rule == "rnn-state")
        for fix in draft.candidates
        if fix.changes and fix.evidence is Evidence.STRONG
    ]
    title = "DataLoader(..., drop_last=True)"
    dropping = Candidate(title, (SetArgument(loader, "drop_last", None, True),))
    is_training = finding.rule == "norm-batch" or _is_for_training(loader)
    if not is_training:  # a score would leave those samples out in silence
        dropping = dataclasses.replace(dropping, condition="its samples can be left out", is_guess=True)
    return proposing(finding, [*own, dropping], draft.clash, usual)


def _is_for_training(loader: Site) -> bool:
    call = loader.node()
    written = f"{loader.place().source()} {ast.unparse(call) if call else ''}"
    return "shuffle=True" in written or ("train" in written.lower() and "train=False" not in written)


def fields_of(sample: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(sample, Mapping | tuple | list):
        for key, value in sample.items() if isinstance(sample, Mapping) else enumerate(sample):
            yield from fields_of(value, f"{name}[{key!r}]")
    else:
        yield name, sample


class Ragged(NamedTuple):
    """Two samples that differ, as a list of fields each. A field that is no tensor or array has the shape None."""

    indices: tuple[object, object]
    first: tuple[Sizes | None, ...]
    other: tuple[Sizes | None, ...]
    names: tuple[str, ...]  # how a sample is indexed for each field; "" if it is the sample itself

    @property
    def differing(self) -> list[int]:
        return [at for at, (one, other) in enumerate(zip(self.first, self.other, strict=True)) if one != other]

    @property
    def shapes(self) -> tuple[Sizes, Sizes]:
        return self.first[self.differing[0]] or (), self.other[self.differing[0]] or ()


def cannot_stack(ragged: Ragged, site: Site, loader: Site | None, remedy: Sequence[Candidate] = ()) -> Finding:
    one, other = ragged.shapes
    message = (
        f"the DataLoader cannot stack sample {ragged.indices[0]}, {as_tuple(one)}, "
        f"with sample {ragged.indices[1]}, {as_tuple(other)}"
    )
    name = ragged.names[ragged.differing[0]]
    details = [f"they differ in sample{name}"] if name else []
    notes = [(loader.place() if loader else None, "it is made here")]
    finding = finding_at(site.span(), "stack-size", message, details=details, notes=notes)
    return proposing(finding, remedy or [_collating(ragged, loader)], first_difference(one, other))


def is_image(shape: Sizes | None) -> bool:
    return shape is not None and len(shape) == 3 and shape[0] in (1, 3, 4)


def _collating(ragged: Ragged, loader: Site | None) -> Candidate:
    one, other = ragged.shapes
    if is_image(one) and is_image(other):
        if one[0] != other[0]:
            return Candidate('convert all images to the same channels, as with .convert("RGB")')
        return Candidate("bring the images to one size, as with transforms.Resize((height, width))")
    are_objects = any(map(is_image, ragged.first)) and can_be_padded([one, other])
    is_flat = list(ragged.names) == [f"[{at}]" for at in range(len(ragged.names))] and None not in ragged.first
    if not (are_objects and is_flat):
        if len(one) == 1 and can_be_padded([one, other]):
            return Candidate("pass a collate_fn that pads them, with nn.utils.rnn.pad_sequence(..., batch_first=True)")
        return Candidate(ONE_SHAPE)
    # An image has any number of objects. Padding would make some up.
    fields = [f"[sample{name} for sample in batch]" for name in ragged.names]
    parts = [
        f"$torch.stack({field})" if is_image(shape) else field
        for field, shape in zip(fields, ragged.first, strict=True)
    ]
    change = SetArgument(loader, "collate_fn", None, Code(f"lambda batch: ({', '.join(parts)})"))
    keywords = getattr(loader.node() if loader else None, "keywords", ())
    has_workers = any(keyword.arg == "num_workers" for keyword in keywords)  # a spawned one can't be sent a lambda
    title = "pass a collate_fn that stacks the images and keeps the rest in lists"
    return Candidate(title, (change,), condition="the workers are forked" if has_workers else "", is_guess=has_workers)
