"""Explains failures of the data pipeline from their frames: collation, Normalize, and the short last batch."""

import ast
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sized
from typing import Any

from torch.utils.data import DataLoader

from ..findings.candidates import Candidate, Wrap
from ..findings.drafts import Draft
from ..findings.finding import Finding, Note, finding_at
from ..findings.frames import Stack
from ..findings.sites import Site
from ..findings.source import last_name
from ..rules.batches import Ragged, cannot_stack, fields_of, in_last_batch, is_image
from ..rules.images import as_rgb, wrong_means
from .searching import calls_named, image_opened, only, users_calls, users_site
from .variables import nodes_in

_FETCHING, _COLLATING = "torch.utils.data._utils.fetch", "torch.utils.data._utils.collate"
_SET_THE_SIZE = ("Crop", "Resize")


def _locals_in(stack: Stack, module: str, function: str) -> dict[str, Any] | None:
    frames = (call.frame for call in stack if call.frame.f_globals.get("__name__", "").startswith(module))
    return next((frame.f_locals for frame in frames if frame.f_code.co_name.startswith(function)), None)


def collation(stack: Stack) -> Finding | None:
    fetch, site = _locals_in(stack, _FETCHING, "fetch"), users_site(stack)
    is_stacking = _locals_in(stack, _COLLATING, "collate_tensor") is not None
    is_torchs = is_stacking or stack[-1].frame.f_globals.get("__name__") == _COLLATING
    batch = (_locals_in(stack, _COLLATING, "default_collate") or {}).get("batch")
    if fetch is None or site is None or not is_torchs or batch is not fetch.get("data"):
        return None
    dataset, samples = fetch["self"].dataset, [dict(fields_of(sample)) for sample in fetch["data"]]
    loader, indices = _loader_site(stack, lambda own: own.dataset is dataset), fetch["possibly_batched_index"]
    if indices[0] is None:  # a stream has none
        indices = range(len(samples))
    for index, sample in zip(indices, samples, strict=False):
        if sample.keys() != samples[0].keys():
            message = (
                f"the DataLoader cannot join sample {indices[0]} with sample {index}, which has other lengths or keys"
            )
            return _needs_collating(site, loader, message, "pass a collate_fn that pads them or keeps them in a list")
        first, other = (tuple(map(_shape, own.values())) for own in (samples[0], sample))
        if first != other:
            ragged = Ragged((indices[0], index), first, other, tuple(sample))
            return _with_its_transform(ragged, site, loader, stack, _innermost(dataset))
    for name, value in samples[0].items():
        if type(value).__module__.startswith("PIL."):
            message = f"the DataLoader cannot stack sample{name}, which is a PIL image"
            return _needs_collating(site, loader, message, "end the dataset's transform with transforms.ToTensor()")
    return None


def _needs_collating(site: Site, loader: Site | None, message: str, advice: str) -> Finding:
    notes = [(loader.place() if loader else None, "it is made here")]
    return finding_at(site.span(), "stack-size", message, notes=notes, advice=advice)


def _shape(value: Any) -> tuple[int, ...] | None:
    return tuple(value.shape) if hasattr(value, "shape") else None


def _innermost(dataset: Any) -> Any:
    """Behind any Subset."""
    return _innermost(dataset.dataset) if "dataset" in getattr(dataset, "__dict__", {}) else dataset


def _with_its_transform(ragged: Ragged, site: Site, loader: Site | None, stack: Stack, dataset: Any) -> Finding:
    one, other = ragged.shapes
    if not (is_image(one) and is_image(other)):
        return cannot_stack(ragged, site, loader)
    if one[0] != other[0]:
        opened = image_opened([], dataset)
        return cannot_stack(ragged, site, loader, [as_rgb(opened)] if opened and 3 in (one[0], other[0]) else [])
    size = _shorter_side(dataset)
    if size is None or {min(one[1:]), min(other[1:])} != {size}:
        return cannot_stack(ragged, site, loader)
    calls = [call for call in calls_named("Resize", stack, [type(dataset)]) if _keeps_ratio(call, size)]
    sizes = [Site(call.path, _first_argument(call)) for call in calls]
    title = f"Resize(({size}, {size})), which sets both sides"
    fix = Candidate(title, tuple(Wrap(written, "($x, $x)") for written in sizes), is_proven=True)
    finding = cannot_stack(ragged, site, loader, [fix])
    remark = f"Resize({size}) only sets the shorter side, and keeps the aspect ratio"
    if not calls:
        return dataclasses.replace(finding, details=(*finding.details, remark))
    return dataclasses.replace(finding, notes=(Note(*calls[0].place(), remark), *finding.notes)[:2])


def _shorter_side(dataset: Any) -> int | None:
    """That of a `Resize` with one number, if no later transform sets the size."""
    for value in getattr(dataset, "__dict__", {}).values():
        steps = getattr(value, "transforms", [value]) if type(value).__module__.startswith("torchvision.") else []
        sizing = [step for step in steps if any(word in type(step).__name__ for word in _SET_THE_SIZE)]
        if sizing and type(sizing[-1]).__name__ == "Resize":
            size = sizing[-1].size
            sizes = [size] if isinstance(size, int) else size
            return int(sizes[0]) if len(sizes) == 1 else None
    return None


def _first_argument(call: Site) -> ast.expr:
    node = call.node()
    assert isinstance(node, ast.Call)
    return node.args[0] if node.args else node.keywords[0].value


def _keeps_ratio(call: Site, size: int) -> bool:
    """Whether it is written with that one number, or with a variable, and has no crop beside it."""
    written = _first_argument(call)
    lists = (node for node in nodes_in(call.path) if isinstance(node, ast.List) and call.node() in node.elts)
    is_cropped = any("Crop(" in ast.unparse(step) for steps in lists for step in steps.elts)
    is_that_size = written.value == size if isinstance(written, ast.Constant) else not hasattr(written, "elts")
    return is_that_size and not is_cropped


def normalization(stack: Stack) -> Finding | None:
    names, site = _locals_in(stack, "torchvision.transforms", "normalize"), users_site(stack)
    image = next((names[name] for name in ("tensor", "inpt") if name in names), None) if names else None
    if names is None or site is None or image is None or not isinstance(names.get("mean"), tuple | list):
        return None
    if image.dim() < 3 or len(names["mean"]) in (1, image.shape[-3]):
        return None
    made_at = only(calls_named("Normalize", stack))
    return wrong_means(tuple(image.shape), tuple(names["mean"]), site, made_at, site, image_opened(stack))


def _loaders(stack: Stack) -> Iterator[tuple[str, DataLoader[Any]]]:
    """Those that the user's frames hold, outermost first, each with the name of its variable."""
    for call in users_calls(stack):
        for name, value in list(call.frame.f_locals.items()):
            inside = getattr(value, "__dict__", None) if name == "self" else value
            for key, item in [(name, value), *(inside.items() if type(inside) is dict else ())]:
                if issubclass(type(item), DataLoader):
                    yield str(key), item


def _loader_site(stack: Stack, is_that: Callable[[DataLoader[Any]], bool]) -> Site | None:
    calls = calls_named("DataLoader", stack)
    if len(calls) < 2:
        return only(calls)
    names = {name for name, loader in _loaders(stack) if is_that(loader)}
    return only([call for call in calls if names & _names_given(call)])


def _names_given(call: Site) -> set[str]:
    """The variable, the attribute or the key that takes the call's result."""
    names: set[str] = set()
    for node in nodes_in(call.path):
        if isinstance(node, ast.Assign) and node.value is call.node():
            names.update(map(last_name, node.targets))
        elif isinstance(node, ast.Dict) and call.node() in node.values:
            names.add(getattr(node.keys[node.values.index(call.node())], "value", ""))  # type: ignore[arg-type]
    return names


def with_last_batch(finding: Finding, stack: Stack) -> Finding:
    """If a loader that is being read has just given its short last batch, and that size is at fault."""
    if not isinstance(finding, Draft):
        return finding
    for _, loader in _loaders(stack):
        usual, sampler = loader.batch_size, loader.sampler
        if not usual or loader.drop_last or not isinstance(sampler, Sized) or len(sampler) < usual:
            continue
        rest = len(sampler) % usual
        is_at_fault = _is_about(finding, rest, usual) or (rest == 1 and finding.rule == "norm-batch")
        if not rest or finding.batch != rest or not is_at_fault:
            continue
        if site := _loader_site(stack, functools.partial(operator.is_, loader)):
            return in_last_batch(finding, site, rest, usual)
    return finding


def _is_about(finding: Draft, rest: int, usual: int) -> bool:
    """The sizes that clash are in the ratio of the two batches, or a constant batch size doesn't divide this one."""
    if finding.clash is None:
        return False
    one, other = finding.clash
    return one * usual == other * rest or one * rest == other * usual or other == usual
