"""Draws one batch from a copy of a DataLoader or a Dataset, so that neither it nor a random generator moves on."""

import contextlib
import copy
import numbers
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, default_convert
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..diagnose.gates import unwatched
from ..diagnose.operations import op_of
from ..diagnose.watcher import tensors_in
from ..findings.errors import ContractError
from .bulk import Bulk
from .isolation import isolated
from .kernels import RealKernels
from .layouts import Layout
from .samples import NAMED_BATCH_SIZE, tensors_within
from .standins import Unsafe, Untouchable
from .world import World

_INSTEAD = "pass the model's inputs from a batch that you have drawn"
_IF_A_BATCH = "; if it is the model's argument, pass it in a tuple: (sample,)"
# Reading leaves these as they are, and they are too large or too native to copy.
_STORES = ("sqlite3.", "h5py.", "lmdb.", "pyarrow.", "datasets.table.", "tokenizers.")
_ASK_FOR_SIZES = frozenset({"size", "len", "shape", "dim", "ndim", "dtype", "device"})
_DEEPEST_SEARCHED = 8
_LONGEST_SEARCHED = 100
_IN_THIS_PROCESS = {"num_workers": 0, "prefetch_factor": None, "timeout": 0}
_AFRESH = {"persistent_workers": False, "_iterator": None, "pin_memory": False}


def gives_batches(sample: object) -> bool:
    """Not every dataset derives from torch's, and people wrap their loaders."""
    if isinstance(sample, DataLoader | Dataset):
        return True
    if isinstance(sample, Iterator):
        raise ContractError(
            f"the sample is a {type(sample).__name__}, which a dry run would use up; "
            f"pass the DataLoader or the Dataset itself, or {_INSTEAD}"
        )
    if isinstance(sample, Sequence | Mapping | nn.Module | type) or hasattr(sample, "__array__"):
        return False
    return _is_loader(sample) or (hasattr(sample, "__getitem__") and hasattr(sample, "__len__"))


def _is_loader(source: object) -> bool:
    parts = getattr(source, "__dict__", {}).values()
    wraps_one = isinstance(source, Iterable) and any(isinstance(part, DataLoader) for part in parts)
    return isinstance(source, DataLoader) or wraps_one


def first_batch(source: Any) -> Any:
    title = f"this {type(source).__name__}"
    if_a_batch = "" if isinstance(source, Dataset) or _is_loader(source) else _IF_A_BATCH
    try:
        with unwatched(), torch.inference_mode(False):
            batches = _drawn(source)
    except Unsafe as unsafe:
        cause = str(unsafe).replace("the model", "it")
        raise ContractError(f"reading from {title} could use up its data, as {cause}; {_INSTEAD}") from None
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]  # a worker's whole traceback comes before
        raise ContractError(
            f"{title} fails to give its first batch: {type(error).__name__}: {cause}{if_a_batch}"
        ) from error
    if if_a_batch and batches and _holds_more_of(source, batches[0]):
        raise ContractError(f"{title} is no dataset, as its items are of its own class{if_a_batch}")
    if not batches:
        drops = "; with drop_last=True, it needs one whole batch" if getattr(source, "drop_last", False) else ""
        raise ContractError(f"{title} is empty{drops}")
    return batches[0]


def _holds_more_of(source: object, batch: object) -> bool:
    """Indexing a batch object gives a smaller one."""
    return isinstance(batch, list) and any(type(item) is type(source) for item in batch)


def _drawn(source: Any) -> list[Any]:
    """One batch, or none."""
    try:
        return _from_a_copy(source)
    except Exception:
        if not isinstance(source, DataLoader) or not source.num_workers:
            raise
    return _from_a_worker(source)  # the dataset may count on `get_worker_info` or on `worker_init_fn`


def _first_of(batches: Iterable[Any]) -> list[Any]:
    for batch in batches:
        return [batch]
    return []


def _from_a_copy(source: Any, lends_arrays: bool = True) -> list[Any]:
    with isolated(nn.Module(), None, lends_arrays) as world, _no_standard_input(source, world):
        twin = _twin(source, world)
        try:
            with RealKernels(world.bulk).active(), _RowsOnDemand(world.bulk):
                drawn = _first_of(twin) if _is_loader(source) else list(map(_as_batch, _first_item(twin)))
                batches = list(map(default_convert, drawn))  # a collate_fn may leave arrays
            world.bulk.fill(tensors_within(batches))
            return batches
        except ValueError as error:
            if not lends_arrays or not world.bulk.has_refused_a_write(error):
                raise
    return _from_a_copy(source, lends_arrays=False)


def _from_a_worker(loader: DataLoader[Any]) -> list[Any]:
    """A process has its own copy of the dataset. Only the sampler runs in this one."""
    settings = _AFRESH | {"num_workers": 1, "prefetch_factor": 1, "generator": torch.Generator()}
    if not isinstance(loader.dataset, IterableDataset):
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        with isolated(nn.Module(), None, lends_arrays=True) as world:
            sampler = getattr(_twin(loader, world), name)
            with RealKernels(world.bulk).active(), _RowsOnDemand(world.bulk):
                settings |= {name: _first_of(sampler)}
    twin = copy.copy(loader)
    vars(twin).update(settings)
    return list(map(default_convert, _first_of(DataLoader.__iter__(twin))))


def _twin(source: Any, world: World) -> Any:
    parts = _parts(source)
    for part in parts:
        if isinstance(part, _BaseDataLoaderIter):
            world.pair(part, Untouchable(part, world.is_running))
        elif _is_store(part):
            world.pair(part, part)
    twin = world.value(source)
    for loader in (world.value(part) for part in parts if isinstance(part, DataLoader)):
        vars(loader).update(_IN_THIS_PROCESS | _AFRESH)
        for name, held in list(vars(loader).items()):
            if isinstance(held, _BaseDataLoaderIter):  # a subclass that keeps its workers from epoch to epoch
                vars(loader)[name] = _afresh(loader)
    return twin


def _afresh(loader: DataLoader[Any]) -> Iterator[Any]:
    yield from DataLoader.__iter__(loader)


def _is_store(part: object) -> bool:
    return f"{type(part).__module__}.".startswith(_STORES) and not isinstance(part, Iterator)


def _parts(source: object) -> list[Any]:
    """It, and the objects that it holds, short of its data."""
    found: dict[int, Any] = {}
    level = [source]
    for _ in range(_DEEPEST_SEARCHED):
        new = {id(part): part for part in level if id(part) not in found}
        found |= new
        level = [inner for part in new.values() for inner in _held_by(part)]
    return list(found.values())


def _held_by(part: Any) -> Iterable[Any]:
    if _is_store(part) or isinstance(part, type | types.ModuleType | _BaseDataLoaderIter):
        return ()
    if type(part) in (list, tuple, dict):
        items = part.values() if isinstance(part, dict) else part
        return items if len(part) <= _LONGEST_SEARCHED else ()
    return Layout(type(part)).fields_of(part).values()


@contextlib.contextmanager
def _no_standard_input(source: object, world: World) -> Iterator[None]:
    """Copies share the standard streams. Only a stream's dataset would read from one, and a debugger needs it."""
    stdin: Any = sys.stdin
    if isinstance(getattr(source, "dataset", source), IterableDataset):
        sys.stdin = world.pair(stdin, Untouchable(stdin, world.is_running)) if stdin else stdin
    try:
        yield
    finally:
        sys.stdin = stdin


def _first_item(dataset: Any) -> list[Any]:
    if isinstance(dataset, IterableDataset):
        return _first_of(dataset)
    return [] if hasattr(dataset, "__len__") and not len(dataset) else [dataset[0]]


def _as_batch(item: Any) -> Any:
    """The same item over again, as two different ones may need padding."""
    if isinstance(item, Mapping):
        return {key: _as_batch(value) for key, value in item.items()}
    if isinstance(item, list) and item and all(isinstance(value, numbers.Real) for value in item):
        item = torch.tensor(item)  # such as a tokenizer's ids
    elif isinstance(item, tuple | list):
        fields = list(map(_as_batch, item))
        return type(item)(*fields) if hasattr(item, "_fields") else fields
    try:
        return default_collate([item] * NAMED_BATCH_SIZE)
    except TypeError:  # such as a path, which the model may well not take
        return [item] * NAMED_BATCH_SIZE


class _RowsOnDemand(TorchFunctionMode):
    """Copies only the rows that are read of a large tensor."""

    def __init__(self, bulk: Bulk) -> None:
        super().__init__()
        self._bulk = bulk

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op_of(func).name
        if name == "getitem" and id(args[0]) in self._bulk.unfilled:
            self._bulk.fill(tensors_in(args[1:], kwargs))
            original: Tensor = self._bulk.unfilled[id(args[0])][1]
            return original.detach()[args[1]].clone()
        if name not in _ASK_FOR_SIZES:
            self._bulk.fill(tensors_in(args, kwargs))
        return func(*args, **kwargs)
