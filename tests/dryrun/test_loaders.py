"""A DataLoader or a Dataset as the sample."""

import collections
import dataclasses
import io
import random
import sqlite3
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import z
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info

import shapecontracts as sc

X, Y = z(5), torch.tensor(1)
Pair = collections.namedtuple("Pair", "image label")


@dataclasses.dataclass
class Record:
    label: torch.Tensor
    image: torch.Tensor


class Own:
    def __init__(self, items):
        self.inp, self.tgt = torch.stack(items), z(len(items))


class Items(Dataset):
    def __init__(self, make, length=6):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Stream(IterableDataset):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for item in self.source:
            yield X + float(item), Y


def loader_of(item, **options):
    return DataLoader([item] * 6, **{"batch_size": 3} | options)


def passed(model, sample, **options):
    table = sc.trace(model, sample, **options)
    assert table.ok, table
    return [tensor.shape for tensor in table.rows[0].inputs]


def model_with(forward):
    return type("Model", (nn.Sequential,), {"forward": forward})(nn.Linear(5, 2))


BATCHES = {
    "tensor": loader_of(X),
    "tuple": loader_of((X, Y)),
    "list with a path": loader_of([X, 1, "a b 3"]),
    "name first": loader_of(("a.png", X, Y)),
    "label first": loader_of((Y, X)),
    "dict": loader_of({"id": 7, "label": Y, "image": X, "path": "a.png"}),
    "namedtuple": loader_of(Pair(X, Y)),
    "numpy": loader_of((np.zeros(5, "float32"), np.int64(1))),
    "two views": loader_of(((X, X), Y)),
    "dataclass": loader_of(X, collate_fn=lambda items: Record(z(3), torch.stack(items))),
    "own class": loader_of(X, collate_fn=Own),
    "collated to numpy": loader_of(X, collate_fn=lambda items: (np.stack(items), [0, 1, 2])),
    "not collated": loader_of((z(3, 5), z(3)), batch_size=None),
    "batch sampler": DataLoader([(X, Y)] * 6, batch_sampler=[[0, 2, 4]]),
    "stream": DataLoader(Stream(range(9)), 3),
    "short": DataLoader([(X, Y)] * 3, 64),
}


@pytest.mark.parametrize("name", BATCHES)
def test_a_kind_of_batch(name):
    assert passed(nn.Linear(5, 2), BATCHES[name]) == [(3, 5)]
    assert sc.infer_in_features(nn.Sequential(nn.Linear(1, 2)), BATCHES[name]) == 5
    assert sc.build(nn.Sequential(sc.nn.Linear(..., 2)), BATCHES[name])[0].in_features == 5


class Duck:
    __len__ = lambda self: 1  # noqa: E731
    __getitem__ = lambda self, index: {"x": [0.5] * 5, "label": 1}  # noqa: E731


@pytest.mark.parametrize(
    "dataset",
    [TensorDataset(z(1, 5), z(1)), Items(lambda index: Pair(X, Path("a"))), Stream([1]), Duck()],
    ids=["of one item", "with a path", "stream", "not torch's"],
)
def test_a_dataset_gives_a_batch_of_two(dataset):
    assert passed(nn.Linear(5, 2), dataset) == [(2, 5)]


def unpacks(self, data):
    x, _ = data
    return self[0](x)


def needs_y(self, x, y=None):
    return self[0](x) + y[:, None]


MASK, TAGS = torch.ones(4, dtype=torch.bool), torch.arange(4)


@pytest.mark.parametrize(
    ("forward", "item", "shapes"),
    [
        (lambda self, x, mask=None: self[0](x), (X, Y), [(3, 5)]),
        (lambda self, x, mask=None: self[0](x), (z(4, 5), MASK), [(3, 4, 5)]),
        (lambda self, x, mask=None: self[0](x), (z(4, 5), TAGS, Y), [(3, 4, 5)]),
        (lambda self, x, state=None, mask=None: self[0](x), (z(4, 5), MASK, Y), [(3, 4, 5), (3, 4)]),
        (lambda self, x, targets=None: self[0](x), (X, Y), [(3, 5), (3,)]),
        (lambda self, x, y=None: self[0](x), (X, Y), [(3, 5)]),
        (needs_y, (X, Y), [(3, 5), (3,)]),
        (lambda self, a, b: self[0](a), (X, z(7), Y), [(3, 5), (3, 7)]),
        (lambda self, a, b: self[0](a), ((X, z(7)), Y), [(3, 5), (3, 7)]),
        (lambda self, a, *, b: self[0](a), (X, z(7), Y), [(3, 5), (3, 7)]),
        (lambda self, a, b: self[0](a), {"y": Y, "b": z(7), "a": X}, [(3, 5), (3, 7)]),
        (lambda self, a, b: self[0](a), ({"b": z(7), "a": X}, Y), [(3, 5), (3, 7)]),
        (lambda self, *args: self[0](*args), (X, Y), [(3, 5)]),
        (lambda self, *args: self[0](*args), {"label": Y, "x": X}, [(3, 5)]),
        (lambda self, **kwargs: self[0](kwargs["x"]), {"x": X, "label": Y}, [(3, 5)]),
        (lambda self, x, **kwargs: self[0](x, **kwargs), {"x": X, "index": Y, "label": Y}, [(3, 5)]),
        (lambda self, x, **kwargs: self[0](x) * kwargs["w"], {"x": X, "w": z(1), "label": Y}, [(3, 5), (3, 1)]),
        (lambda self, batch: self[0](batch["x"]), {"x": X, "label": Y}, [(3, 5), (3,)]),
        (lambda self, batch: self[0](batch), (X, Y), [(3, 5)]),
        (lambda self, x: x, (X, Y), [(3, 5)]),
        (unpacks, (X, Y), [(3, 5), (3,)]),
    ],
)
def test_what_a_model_is_given(forward, item, shapes):
    assert passed(model_with(forward), loader_of(item)) == shapes


def test_a_real_mistake_is_found_in_a_model_that_opens_the_batch():
    (finding,) = sc.trace(model_with(unpacks), TensorDataset(z(4, 6), z(4))).findings
    assert (finding.rule, "receives 6" in finding.message) == ("linear-size", True)


@pytest.mark.parametrize("label", [Y, Y.float()])
@pytest.mark.parametrize("head", [[], [nn.Linear(8, 2)]], ids=["no head", "a head that fits the labels"])
def test_labels_ahead_of_ids_are_not_embedded(label, head):
    model = nn.Sequential(nn.Embedding(9, 8), nn.Flatten(), *head)
    assert sc.infer_in_features(model, loader_of((label, torch.arange(7)))) == 56


class Bag(nn.EmbeddingBag):
    def forward(self, text, offsets):
        return super().forward(text, offsets)


class Recommender(nn.Embedding):
    def forward(self, user, history):
        return F.embedding(user, self.weight).sum() + F.embedding(history, self.weight).sum()


@pytest.mark.parametrize(
    ("model", "batch", "shapes"),
    [
        (nn.Conv2d(3, 1, 1), (z(2), z(2, 3, 8, 8)), [(2, 3, 8, 8)]),
        (model_with(lambda self, x: self[0](x[:, None].expand(-1, 5))), (z(2), z(2, 3)), [(2,)]),
        (nn.Embedding(9, 2), (TAGS, z(4, 3)), [(4,)]),
        (Bag(9, 2), (TAGS, TAGS.repeat(2), TAGS * 2), [(8,), (4,)]),
        (Bag(9, 2), (TAGS.repeat(2), TAGS * 2, TAGS), [(8,), (4,)]),
        (Recommender(9, 2), (TAGS, TAGS.repeat(4, 2), z(4)), [(4,), (4, 8)]),
        (nn.Conv2d(3, 1, 1), {"depth": z(2, 1, 8, 8), "rgb": z(2, 3, 8, 8)}, [(2, 3, 8, 8)]),
        (nn.Conv2d(3, 1, 1), {"hr": z(2, 3, 8, 8), "lr": z(2, 3, 4, 4)}, [(2, 3, 4, 4)]),
        (nn.Linear(5, 2), {"vector": z(2, 5), "keypoints": z(2, 3, 2)}, [(2, 5)]),
        (nn.Embedding(9, 2), {"words": TAGS[None], "scores": z(1, 4, 3)}, [(1, 4)]),
        (nn.Bilinear(5, 7, 1), {"b": z(2, 7), "a": z(2, 5)}, [(2, 5), (2, 7)]),
    ],
)
def test_inputs_are_found_wherever_they_are(model, batch, shapes):
    assert passed(model, DataLoader([batch], None)) == shapes


@pytest.mark.parametrize(
    ("sample", "text"),
    [
        (loader_of({"a": z(6), "b": z(7)}), "given the batch's 'a' as input"),
        (loader_of({"gt": X, "scan": z(7)}), "given the batch's 'scan' as input"),
        (loader_of((Y, z(7))), "given the batch's second field as input"),
        ([(X, 1)] * 4, "if it is a dataset, pass DataLoader"),
    ],
)
def test_a_failure_says_how_the_sample_was_read(sample, text):
    assert text in str(sc.trace(nn.Linear(5, 2), sample).findings[0])
    with pytest.raises(sc.ShapeError, match=text):
        sc.build(nn.Linear(5, 2), sample)


@pytest.mark.parametrize("getitem", [lambda self, key: type(self)(), lambda self, key: vars(self)[key]])
def test_a_batch_object_is_no_dataset(getitem):
    batch = type("Batch", (), {"__len__": lambda self: 2, "__getitem__": getitem})()
    with pytest.raises(sc.ContractError, match="pass it in a tuple"):
        sc.trace(nn.Linear(5, 2), batch)


def test_wrappers_have_their_models_parameters():
    model = model_with(lambda self, a, b: self[0](a))
    for wrapped in (nn.DataParallel(model), torch.compile(model)):
        assert passed(wrapped, loader_of({"b": z(7), "a": X, "label": Y})) == [(3, 5), (3, 7)]


def test_transformers_get_labels_only_where_they_name_them():
    def collate(items):
        ids = pad_sequence(items, batch_first=True)
        return transformers.BatchEncoding({"input_ids": ids, "attention_mask": ids, "labels": z(3).long(), "idx": z(3)})

    loader = DataLoader([torch.ones(length, dtype=torch.long) for length in (2, 7, 4)], 3, collate_fn=collate)
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, vocab_size=9)
    assert passed(transformers.BertModel(config), loader) == [(3, 7), (3, 7)]
    assert passed(transformers.BertForSequenceClassification(config), loader) == [(3, 7), (3, 7), (3,)]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_lengths_are_told_from_labels(order):
    fields = (z(4, 5), 4, 0)
    model = model_with(lambda self, x, lengths: x[:, : int(lengths.max())])
    assert sc.trace(model, loader_of([fields[at] for at in order])).rows[0].outputs[0].shape == (3, 4, 5)


def test_a_model_that_reads_its_targets_gets_lists():
    def forward(self, images, targets=None):
        assert all(target["boxes"].min() >= 0 for target in targets or ())
        return [self[0](image) for image in images]

    loader = loader_of((X, {"boxes": z(4)}), batch_size=2, collate_fn=lambda items: tuple(zip(*items, strict=True)))
    assert passed(model_with(forward), loader) == [(5,), (5,), (4,), (4,)]


def test_a_packed_sequence_stays_whole():
    assert passed(nn.GRU(5, 2), loader_of(z(4, 5), collate_fn=lambda items: (pack_sequence(items), Y)))[0] == (12, 5)


def test_the_batch_follows_the_model_to_its_device_and_takes_the_dtype_asked_for():
    assert passed(nn.Linear(5, 2, device="meta"), BATCHES["tuple"]) == [(3, 5)]
    doubles = loader_of((np.zeros(5), 1))
    assert sc.trace(nn.Linear(5, 2), doubles).findings[0].rule == "dtype"
    assert passed(nn.Linear(5, 2), doubles, dtype=torch.float32) == [(3, 5)]


class Noisy(Dataset):
    def __init__(self):
        self.rng, self.python, self.reads = np.random.default_rng(0), random.Random(0), 0
        self.data = torch.ones(8, 5)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.reads += 1
        row = self.data[index]
        row += self.rng.random() + self.python.random() + random.random() + np.random.rand() + torch.rand(5)
        return row, index + self.reads


@pytest.mark.parametrize("has_other_threads", [False, True])
@pytest.mark.parametrize("has_generator", [False, True])
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_an_epoch_goes_on_as_it_would_have(workers, has_generator, has_other_threads):
    model = nn.Linear(5, 2)

    def epoch(interrupt):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        generator = torch.Generator().manual_seed(1) if has_generator else None
        loader, seen = DataLoader(Noisy(), 4, shuffle=True, generator=generator, **workers), []
        interrupt(loader)
        for x, y in loader:
            interrupt(loader)
            seen.append((x.tolist(), y.tolist()))
        return (
            seen,
            torch.rand(1).item(),
            np.random.rand(),
            random.random(),
            generator and generator.get_state().tolist(),
        )

    done = threading.Event()
    if has_other_threads:
        threading.Thread(target=done.wait).start()
    try:
        assert epoch(lambda loader: passed(model, loader)) == epoch(lambda loader: None)
    finally:
        done.set()


@pytest.mark.parametrize("make", [torch.ones, lambda shape: np.ones(shape, "float32")], ids=["tensor", "array"])
def test_large_data_is_read_and_left_as_it_was(make):
    data = make((2**19, 5))

    def doubled(index):
        row = data[index]
        row *= 2
        return row

    model = model_with(lambda self, x: x[:, : int(x[0, 0])])
    assert sc.trace(model, DataLoader(Items(doubled), 3)).rows[0].outputs[0].shape == (3, 2)
    assert data.max() == 1


def test_streams_that_can_be_copied_keep_their_place(tmp_path):
    (tmp_path / "rows").write_text("1\n2\n3\n4\n")
    with open(tmp_path / "rows") as file:
        for source in (file, iter([1, 2, 3, 4])):
            loader = DataLoader(Stream(source), 2)
            assert passed(nn.Linear(5, 2), loader) == [(2, 5)]
            assert [x[:, 0].tolist() for x, _ in loader] == [[1, 2], [3, 4]]


def test_a_dataset_that_is_its_own_iterator():
    class Countdown(IterableDataset):
        left = 3

        def __iter__(self):
            return self

        def __next__(self):
            self.left -= 1
            return X

    dataset = Countdown()
    assert (passed(nn.Linear(5, 2), dataset), dataset.left) == ([(2, 5)], 3)


def test_a_one_shot_stream_is_refused_and_not_read(monkeypatch):
    numbers = (number for number in range(4))
    with pytest.raises(sc.ContractError, match=r"could use up its data, as it uses <generator"):
        sc.trace(nn.Linear(5, 2), DataLoader(Stream(numbers), 2))
    assert next(numbers) == 0

    batches = iter(DataLoader(Stream(range(4)), 2))
    with pytest.raises(sc.ContractError, match="would use up"):
        sc.trace(nn.Linear(5, 2), batches)
    assert len(list(batches)) == 2

    class Piped(IterableDataset):
        def __iter__(self):
            return iter(Stream(sys.stdin))

    monkeypatch.setattr(sys, "stdin", io.StringIO("1\n2\n"))
    with pytest.raises(sc.ContractError, match="could use up its data"):
        sc.trace(nn.Linear(5, 2), Piped())
    assert sys.stdin.read() == "1\n2\n"


def test_a_database_is_read_in_place():
    class Table(Dataset):
        def __init__(self):
            self.db = sqlite3.connect(":memory:")

        def __getitem__(self, index):
            return torch.tensor(self.db.execute("select 1., 2., 3., 4., 5.").fetchone())

    assert passed(nn.Linear(5, 2), Table()) == [(2, 5)]


def test_an_archive_of_arrays(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((6, 5), "float32"))
    dataset = Items(lambda index: archive["x"][index])
    with np.load(tmp_path / "data.npz") as archive:
        dataset.archive = archive
        assert passed(nn.Linear(5, 2), dataset) == [(2, 5)]


def open_shard(worker):
    get_worker_info().dataset.make = lambda index: X


class Sharded(IterableDataset):
    def __iter__(self):
        return iter([X] * 8 * get_worker_info().num_workers)


@pytest.mark.parametrize("dataset", [Items(None), Sharded()], ids=["worker_init_fn", "get_worker_info"])
def test_a_dataset_that_needs_a_worker(dataset):
    shuffle = isinstance(dataset, Items)
    model, loader = nn.Linear(5, 2), DataLoader(dataset, 3, shuffle, num_workers=2, worker_init_fn=open_shard)
    before = torch.get_rng_state()
    assert passed(model, loader) == [(3, 5)]
    assert torch.equal(torch.get_rng_state(), before)
    assert getattr(dataset, "make", None) is None


def test_loaders_of_peoples_own():
    class Wrapped:
        def __init__(self, loader):
            self.loader = loader

        def __iter__(self):
            return ((x[:, :5], y) for x, y in self.loader)

    class Endless(DataLoader):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.iterator = super().__iter__()

        def __iter__(self):
            while True:
                yield next(self.iterator)

    assert passed(nn.Linear(5, 2), Wrapped(loader_of((z(9), Y), num_workers=1))) == [(3, 5)]
    endless = Endless([(X, Y)] * 6, 3)
    assert passed(nn.Linear(5, 2), endless) == [(3, 5)]
    assert len(list(endless.iterator)) == 2


@pytest.mark.parametrize(
    ("sample", "text"),
    [
        (DataLoader([]), "this DataLoader is empty"),
        (Items(None, 0), "this Items is empty"),
        (Stream([]), "this Stream is empty"),
        (DataLoader([X], 2, drop_last=True), "drop_last=True"),
        (DataLoader([z(1), z(2)], 2), "first batch: RuntimeError: stack expects each tensor to be equal size"),
        (DataLoader([z(1), z(2)], 2, num_workers=1), "stack expects each tensor to be equal size"),
        (Items(lambda index: {}["a"]), "first batch: KeyError: 'a'"),
        (Items(lambda index: "text"), r"hold \[str\], and so lack tensors"),
        (Items(lambda index: (Path("a.png"), 1)), "give it a transform"),
    ],
)
def test_a_source_that_gives_no_input(sample, text):
    with pytest.raises(sc.ContractError, match=text):
        sc.trace(nn.Linear(5, 2), sample)


def test_a_batch_with_too_few_fields():
    with pytest.raises(sc.ContractError, match=r"lack tensors for Bilinear.forward\(input1, input2\)"):
        sc.trace(nn.Bilinear(5, 5, 1), BATCHES["tensor"])
