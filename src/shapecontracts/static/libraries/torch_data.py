"""`torch.utils.data`: datasets, samplers and the DataLoader."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...dims.display import as_tuple
from ...findings.finding import Finding, finding_at
from ...findings.sites import Site
from ...rules.batches import ONE_SHAPE, Ragged, cannot_stack, fields_of
from ...rules.operation import first_difference
from .. import kernels
from ..marks import blank, marked, marks_of, sizes_of
from ..sizes.failures import Failure, LastBatch
from ..sizes.size import Origin, Size, is_whole, term_of
from ..sizes.terms import Symbol
from ..values.arrays import Array, stacked
from ..values.base import LONGEST_SEQUENCE, MORE, Bystander, Value, dotted_of, is_plain, leaves
from ..values.instances import Instance
from ..values.series import Position, Series, as_series, listed
from ..values.unknown import Integer, Text, Unknown
from .registry import also_known_as, follows, within

if TYPE_CHECKING:
    from ..run import Run

_HOME = "torch.utils.data"
also_known_as(_HOME, *within(_HOME, "dataset dataloader sampler distributed _utils.collate"))
_SAMPLES_COMPARED = 4


def any_index(run: "Run") -> Any:
    return run.unknown("it is any sample's index", Integer, "index")


@dataclass(eq=False)
class Dataset(Value):
    """One of a library's. `sample` gives the item at an index."""

    count: Any
    sample: Callable[["Run", "Dataset", Any], Any]
    attributes: dict[str, Any] = field(default_factory=dict)

    title = "a dataset"

    def item(self, run: "Run", index: Any) -> Any:
        return self.sample(run, self, index)

    def length(self, run: "Run") -> Any:
        return run.number("a subclass may change the dataset's length") if self.count is None else self.count

    def call___getitem__(self, run: "Run", index: Any) -> Any:
        return self.item(run, index)

    def call___len__(self, run: "Run") -> Any:
        return self.length(run)

    def iterate(self, run: "Run") -> Series:
        return Series(lambda _: self.item(run, any_index(run)), self.length(run))

    def other_attribute(self, run: "Run", name: str) -> Any:
        return self.attributes.get(name, run.harmless(f"`{name}` of a dataset is not followed"))

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        if name in ("data", "train_data", "test_data", "loader"):
            run.spoil(self, f"its `{name}` is replaced")
            return
        run.heap.set(self.attributes, name, value)
        if not name.endswith("transform"):  # such as its list of samples
            run.heap.set(vars(self), "count", run.number(f"the dataset's `{name}` is replaced"))

    def as_base(self, owner: Any) -> "Dataset":
        return dataclasses.replace(self, count=None)

    def operate(self, run: "Run", name: str, operands: list[Any]) -> Any:
        return _concatenated(run, operands) if name == "add" else NotImplemented

    def parts(self) -> Iterable[Any]:
        return ()

    def joined(self, run: "Run", other: "Dataset") -> Any:
        if self.sample is other.sample and self.attributes.keys() == other.attributes.keys():
            parts = [self.count, self.attributes]
            if run.join_all([parts, [other.count, other.attributes]]) is parts:
                return self
        return None


@follows(f"{_HOME}.TensorDataset")
def _tensor_dataset(run: "Run", first: Any, *others: Any) -> Dataset:
    tensors = (first, *others)
    known = [tensor for tensor in tensors if isinstance(tensor, Tensor) and tensor.dim()]
    if odd := [tensor for tensor in known if len(tensor) != len(known[0])]:
        site = run.site()

        def render(shapes: list[tuple[int, ...]]) -> Finding:
            first, other = map(as_tuple, shapes)
            message = f"TensorDataset needs as many rows in each tensor, but receives {first} and {other}"
            return finding_at(site.span(), "dataset-size", message)

        shapes = [tuple(known[0].shape), tuple(odd[0].shape)]
        run.fail(Failure("dataset-size", (len(known[0]), len(odd[0])), shapes, render), (AssertionError,))
    return Dataset(run.length(known[0] if known else first), _rows, {"tensors": tensors})


def _rows(run: "Run", dataset: Dataset, index: Any) -> Any:
    tensors = run.iterate(dataset.attributes["tensors"])
    return tuple(run.item(tensor, index) for tensor in tensors) if not isinstance(tensors, Series) else tensors


def _of_inner(run: "Run", dataset: Dataset, index: Any) -> Any:
    is_any = isinstance(index, Integer) and "indices" not in dataset.attributes  # those may have been chosen by size
    return run.item(dataset.attributes["dataset"], index if is_any else any_index(run))


@follows(f"{_HOME}.Subset")
def _subset(run: "Run", dataset: Any, indices: Any) -> Dataset:
    return Dataset(run.length(indices), _of_inner, {"dataset": dataset, "indices": indices})


@follows(f"{_HOME}.random_split")
def _random_split(run: "Run", dataset: Any, lengths: Any, generator: Any = None) -> Any:
    counts, total = listed(run, lengths), run.length(dataset)
    if counts is None:
        return NotImplemented
    if any(isinstance(count, float) for count in counts):
        if is_plain([counts, total]):
            counts = [math.floor(total * share) for share in counts]
            counts = [count + (index < total - sum(counts)) for index, count in enumerate(counts)]
        else:
            counts = [run.number("it is a share of an unknown length", str(index)) for index in range(len(counts))]
    return run.heap.born([Dataset(count, _of_inner, {"dataset": dataset}) for count in counts])


@follows(f"{_HOME}.ConcatDataset")
def _concatenated(run: "Run", datasets: Any) -> Any:
    parts = listed(run, datasets)
    if not parts:
        return NotImplemented
    count = run.call(run.external("builtins.sum"), [[run.length(part) for part in parts]])
    return Dataset(count, lambda run, _, index: run.join_all([run.item(part, any_index(run)) for part in parts]))


@follows(*within(_HOME, "SubsetRandomSampler SequentialSampler"))
def _sampler(run: "Run", source: Any, generator: Any = None) -> Series:
    return run.series(any_index(run), run.length(source), may_be_empty=False)


@follows(f"{_HOME}.BatchSampler")
def _batch_sampler(run: "Run", sampler: Any, batch_size: Any, drop_last: Any) -> Series:
    size = batch_size if drop_last is True else run.number("the last batch may be short", "size")
    return run.series(run.series(_key_from(run, sampler), size, may_be_empty=False))


def _key_from(run: "Run", sampler: Any) -> Any:
    """What a sampler hands to the dataset. That is an index, unless it is known to be several or a tuple."""
    is_followed = isinstance(run.current(sampler), Instance | Series | list | tuple | Tensor | Array)
    with run.doubting():
        key = run.current(as_series(run, run.iterate(sampler)).typical()) if is_followed else None
    are_several = isinstance(key, Tensor | Array) and kernels.concrete(run, key).dim() > 0
    return key if are_several or isinstance(key, Series | list | tuple | range | slice) else any_index(run)


@dataclass(eq=False)
class Loader(Bystander):
    dataset: Any
    batch_size: Any
    sampler: Any
    collate_fn: Any
    drop_last: Any
    site: Site
    exact_count: Any = None  # how many samples it had when it was made, if no probe has had a say in that

    title = "a DataLoader"

    def get_dataset(self, run: "Run") -> Any:
        return self.dataset

    def get_batch_size(self, run: "Run") -> Any:
        return self.batch_size

    def call___iter__(self, run: "Run") -> Any:
        return run.call(run.external("builtins.iter"), [self])

    def count_samples(self, run: "Run") -> Any:
        if isinstance(self.sampler, Instance):  # its `__len__` is often only a rough one
            return run.number("the number of samples is only known at run time")
        with run.doubting():
            return run.length(self.dataset if self.sampler is None else self.sampler)

    def length(self, run: "Run") -> Any:
        return self._batches_and_rest(run)[0]

    def _batches_and_rest(self, run: "Run") -> tuple[Any, int]:
        """How many batches it gives, and the size of the last if that is short."""
        samples, size = self.count_samples(run), run.current(self.batch_size)
        are_known = is_whole(samples) and is_whole(size) and isinstance(self.drop_last, bool)
        is_exact = are_known and is_whole(self.exact_count) and (samples == self.exact_count or not run.probe.sizes)
        if not is_exact or size <= 0:
            return run.number("the number of batches is only known at run time"), 0
        return (samples // size, 0) if self.drop_last else (-(-samples // size), samples % size)

    def iterate(self, run: "Run") -> Series:
        count, rest = self._batches_and_rest(run)
        may_vary = bool(rest and count > 1) if is_whole(count) else self.drop_last is not True

        def make(position: Position) -> Any:
            is_short = rest and (count == 1 or (position is Position.LAST and not run.has_one_batch_size))
            if position is Position.FIRST and is_whole(count):
                self._compare_first_samples(run, rest if is_short else self.batch_size)
            size = rest if is_short else self.batch_size
            return self._batch(run, size, bool(is_short) and count > 1, may_vary)

        return Series(make, count, has_odd_last=bool(rest), is_batches=True)

    def _sample(self, run: "Run") -> tuple[Any, int | None]:
        """Any sample, and an axis whose size it has drawn for itself."""
        index, mark = _key_from(run, self.sampler), run.draws.mark()
        if self.batch_size is None and isinstance(run.current(self.sampler), Unknown):  # it may make the batches
            index = run.current(self.sampler).derived(run, Unknown)
        dataset = run.current(self.dataset)
        is_a_stream = isinstance(dataset, Instance) and dataset.cls is not None and not _defines(dataset, "__getitem__")
        sample = as_series(run, run.iterate(dataset)).typical() if is_a_stream else run.item(dataset, index)
        # A sampler may well put samples of one size together.
        return sample, run.draws.own_axis(sample, mark, index if self.sampler is None else None)

    def _batch(self, run: "Run", size: Any, is_last: bool, may_vary: bool) -> Any:
        sample, random_axis = self._sample(run)
        if size is None:
            return kernels.concrete(run, sample)
        size = run.as_size(size, "batch")
        if not is_whole(size) or size < 1:
            return run.unknown("the batch size is not followed")
        if _defines(dataset := run.current(self.dataset), "__getitems__"):
            samples = run.call_method(dataset, "__getitems__", run.series(any_index(run), size, may_be_empty=False))
            sample = as_series(run, run.iterate(samples)).typical()
        elif random_axis is not None and self._stacks(run) and size > 1:
            if self._sample(run)[1] == random_axis:  # or only the first sample draws, and the others keep its size
                self._cannot_stack(run, random_axis)
        size, full = self._with_term(size, may_vary), term_of(run.current(self.batch_size))
        with run.sights.follower.collating(term_of(size), full) if run.sights else contextlib.nullcontext():
            batch = self._collated(run, sample, size)
        if is_last:
            run.log.has_short_batch = True
            remark = LastBatch(self.site, int(size), int(run.current(self.batch_size)))
            for tensor in (leaf for leaf in leaves(batch) if isinstance(leaf, Tensor)):
                marked(tensor, {*marks_of(tensor), remark})
        return batch

    def _with_term(self, size: int, may_vary: bool) -> Size:
        term = term_of(size)
        if isinstance(term, int) or (may_vary and size > 1):
            term = Symbol(int(size), not may_vary, "batch", self.site.path, self.site.node())
        return Size.of(term, size.origin if isinstance(size, Size) else Origin("literal"))

    def _collated(self, run: "Run", sample: Any, size: int) -> Any:
        if self.collate_fn is None:
            return collated(run, sample, size)
        samples = run.heap.born([sample] * size) if size <= LONGEST_SEQUENCE else run.series(sample, size, False)
        return run.call(self.collate_fn, [samples])

    def _stacks(self, run: "Run") -> bool:
        fetches_batches = _defines(run.current(self.dataset), "__getitems__")
        return self.collate_fn is None and not fetches_batches and _collates_as_usual(run)

    def _compare_first_samples(self, run: "Run", size: Any) -> None:
        """Samples of different shapes can't be stacked."""
        dataset = run.current(self.dataset)
        is_own = isinstance(dataset, list) or _defines(dataset, "__getitem__")
        if not self._stacks(run) or not is_own or not is_whole(size) or size < 2 or self.sampler is not None:
            return
        indices = range(min(size, _SAMPLES_COMPARED))
        samples = [dict(fields_of(kernels.concrete(run, run.item(dataset, index)))) for index in indices]
        for index, sample in enumerate(samples):
            known = [
                name
                for name, own in sample.items()
                if isinstance(own, Tensor) and isinstance(samples[0].get(name), Tensor)
            ]
            first, other = (
                tuple(tuple(own[name].shape) if name in known else None for name in sample)
                for own in (samples[0], sample)
            )
            if first != other:
                ragged = Ragged((0, index), first, other, tuple(sample))
                render = functools.partial(cannot_stack, site=run.site(), loader=self.site)
                run.fail(Failure("stack-size", first_difference(*ragged.shapes), ragged, render))
                return

    def _cannot_stack(self, run: "Run", axis: int) -> None:
        message = f"the DataLoader cannot stack samples whose axis {axis} has a random size"
        notes = [(self.site.place(), "it is made here")]
        finding = finding_at(run.site().span(), "stack-size", message, notes=notes, advice=ONE_SHAPE)
        run.fail(Failure("stack-size", None, axis, lambda _: finding))

    def parts(self) -> Iterable[Any]:
        return ()

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return True if dotted_of(kind) == f"{_HOME}.DataLoader" else run.answering(None).is_a(run, kind)


@follows(f"{_HOME}.DataLoader", takes_hidden=True)
def _loader(
    run: "Run",
    dataset: Any,
    batch_size: Any = ...,
    shuffle: Any = None,
    sampler: Any = None,
    batch_sampler: Any = None,
    num_workers: Any = 0,
    collate_fn: Any = None,
    pin_memory: Any = False,
    drop_last: Any = False,
    **others: Any,
) -> Loader:
    """Unknown keywords are taken for the usual ones, such as `num_workers`, and the batch size if that isn't given."""
    is_open = MORE in others
    if batch_sampler is not None or (is_open and batch_size is ...):
        batch_size = run.number("the batch size is only known at run time")
        batch_size.label = "batch"
    if batch_sampler is not None:
        sampler = run.series(_key_from(run, _key_from(run, batch_sampler)))
    loader = Loader(dataset, 1 if batch_size is ... else batch_size, sampler, collate_fn, drop_last, run.site())
    samples = loader.count_samples(run)
    loader.exact_count = None if run.probe.sizes or is_open else samples
    return loader


def _defines(dataset: Any, method: str) -> bool:
    return isinstance(dataset, Instance) and dataset.cls is not None and dataset.cls.defines(method)


def _collates_as_usual(run: "Run") -> bool:
    return f"{_HOME}.default_collate_fn_map" not in run.changed_tables


def collated(run: "Run", sample: Any, size: int) -> Any:
    """What torch's default collation makes of so many samples like this one."""
    if not _collates_as_usual(run):
        return run.unknown("torch's rules of collation are changed")
    sample = run.current(sample)
    entries = sample.entries(run) if isinstance(sample, Value) else sample
    if isinstance(entries, dict):
        return run.heap.born({key: collated(run, value, size) for key, value in entries.items()})
    if isinstance(sample, tuple | list):
        items = [collated(run, item, size) for item in sample]
        return type(sample)(*items) if hasattr(sample, "_fields") else run.heap.born(items)
    if isinstance(sample, str | Text):
        return run.series(run.unknown("it depends on the data", Text), size, may_be_empty=False)
    one = None if isinstance(sample, Series) else stacked(run, sample, torch.float64)
    if one is None and isinstance(sample, Unknown):
        return sample.derived(run, Unknown, f"{sample.key}*")
    if one is None or (isinstance(sample, Value) and not isinstance(sample.for_torch(), Tensor | Unknown)):
        return run.unknown("a sample is not followed")
    return blank((size, *sizes_of(one)), one.dtype, marks_of(one))


@follows(f"{_HOME}.default_collate")
def _default_collate(run: "Run", batch: Any) -> Any:
    samples = as_series(run, run.iterate(batch))
    size = run.as_size(samples.count, "batch")
    return collated(run, samples.typical(), size) if is_whole(size) else NotImplemented
