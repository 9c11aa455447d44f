import pytest

SETUP = """
    from torch.utils.data import *
    pairs = TensorDataset(torch.randn(50, 3), torch.zeros(50, dtype=torch.long))
    class Own(Dataset):
        def __init__(self, count):
            self.rows = torch.randn(count, 2, 5)
        def __len__(self):
            return len(self.rows)
        def __getitem__(self, index):
            return {"x": self.rows[index], "label": index % 2, "weight": 0.5, "name": str(index)}
    class Stream(IterableDataset):
        def __iter__(self):
            for _ in range(20):
                yield torch.ones(7)
    def first(*args, **kwargs):
        return next(iter(DataLoader(*args, **kwargs)))
"""


def test_batches(knows):
    setup = f"""{SETUP}
    most, rest = random_split(pairs, [0.9, 0.1])
    for last, _ in DataLoader(pairs, 16): pass
    for kept, _ in DataLoader(pairs, 16, drop_last=True): pass
    for index, ((left, _), right) in enumerate(zip(DataLoader(pairs, 4), DataLoader(Own(8), 2))): pass
    """
    batches = [
        "first(pairs, 8)[0]",
        "first(pairs)[1]",
        "first(pairs, batch_size=None)[0]",
        "first(Own(9), batch_size=4, shuffle=True)['x']",
        "first(Own(9), 4)['label']",
        "first(Own(9), 4)['weight']",
        "first(Stream(), 5)",
        "first(Subset(pairs, range(3)), 8)[0]",
        "first(rest, 8)[0]",
        "first(pairs + pairs, 64)[0]",
        "first(pairs, 8, sampler=SubsetRandomSampler([1, 2]))[0]",
        "first(pairs, 8, collate_fn=lambda batch: torch.stack([x for x, _ in batch], 1))",
        "first(pairs, 8, collate_fn=lambda batch: default_collate(batch)[::-1])[1]",
        "torch.ones(len(DataLoader(most, 8)))",
    ]
    knows(setup, [*batches, "last", "kept", "left", "right['x']"])


def test_samplers_that_give_more_than_an_index(knows):
    setup = f"""{SETUP}
    class Pairs(Sampler):
        def __iter__(self):
            for start in range(0, 8, 2):
                yield list(range(start, start + 2))
    class Scaled(Dataset):
        def __getitem__(self, key):
            return torch.ones(key[1] if isinstance(key, tuple) else 3)
    whole, ragged = (BatchSampler(RandomSampler(pairs), 8, drop_last) for drop_last in (True, False))
    """
    samplers = ["whole", "Pairs()", "[[0, 1], [2, 3]]", "torch.arange(12).view(4, 3)"]
    batches = [f"first(pairs, None, sampler={sampler})[0]" for sampler in samplers]
    partly = ["first(pairs, sampler=ragged)[0]", "first(Scaled(), batch_sampler=[[(0, 8), (1, 8)]])"]
    knows(setup, batches, partly)


def test_a_dataset_that_grows_after_its_loader_is_made(knows):
    setup = f"""{SETUP}
    rows = [torch.ones(3)]
    loader = DataLoader(rows, 4)
    rows += [torch.ones(3)] * 5
    for last in loader: pass
    """
    knows(setup, ["next(iter(loader))", "last"])


def test_a_loader_that_a_generator_repeats(finds):
    program = f"""{SETUP}
    def endless(loader):
        while True:
            yield from loader
    batches, model = endless(DataLoader(pairs, 10)), nn.Linear(4, 2)
    for step in range(20):
        x, y = next(batches)
        F.cross_entropy(model(x), y).backward()  # linear-size
    """
    finds(program, "Linear(4", "Linear(3")


def test_only_the_last_batch_fails(finds):
    program = f"""{SETUP}
    loader = DataLoader(pairs, batch_size=16)
    for x, y in loader:
        F.binary_cross_entropy(x[:, 0].sigmoid(), torch.ones(16))  # loss-batch
    """
    finding = finds(program, "batch_size=16", "batch_size=16, drop_last=True")
    assert finding.notes[0].message == "only the last batch fails: it holds 2 samples, not 16"


@pytest.mark.parametrize("guard", ["if len(x) < 16: continue", "if x.size(0) != 16: break", "if step == 3: break"])
def test_a_last_batch_that_is_left_out(guard, is_quiet):
    is_quiet(f"""{SETUP}
    for step, (x, y) in enumerate(DataLoader(pairs, batch_size=16)):
        {guard}
        x.view(16, 3)
    """)


def test_a_sampler_that_gives_fewer_than_its_length(is_quiet):
    is_quiet(f"""{SETUP}
    class WholeBatches(Sampler):
        def __iter__(self):
            return iter(range(48))
        def __len__(self):
            return 50
    for x, y in DataLoader(pairs, 16, sampler=WholeBatches()):
        x.view(16, 3)
    """)


def test_unknown_keywords_of_a_loader(finds):
    program = f"""{SETUP}
    options = {{"num_workers": 1}} if torch.cuda.is_available() else {{}}
    for x, y in DataLoader(pairs, batch_size=10, **options):
        nn.Linear(4, 2)(x)  # linear-size
    """
    finds(program, "Linear(4", "Linear(3")


def test_a_collate_function_that_pads(finds):
    program = f"""{SETUP}
    texts = [(torch.ones(length, dtype=torch.long), 0) for length in (3, 5, 4, 2)]
    def collate(batch):
        ids, labels = zip(*batch)
        return nn.utils.rnn.pad_sequence(ids), torch.tensor(labels)
    for ids, labels in DataLoader(texts, 2, collate_fn=collate):
        F.cross_entropy(nn.Embedding(2, 6)(ids).mean(0), labels[:, None])  # loss-target
    """
    finds(program, "labels[:, None]", "labels")


def test_samples_that_cannot_be_stacked(finds):
    program = f"""{SETUP}
    for batch in DataLoader([torch.ones(length) for length in (3, 5)], 2):  # stack-size
        pass
    """
    finds(program, "2):", "2, collate_fn=list):")


def texts(prepare, sample, loader="DataLoader(texts, 8)"):
    return f"""{SETUP}
    import random, numpy as np
    class Texts(Dataset):
        def __init__(self):
            self.kept = {prepare}
        def __len__(self):
            return 64
        def __getitem__(self, index):
            ids = torch.as_tensor({sample})
            return ids
    texts = Texts()
    for batch in {loader}:  # stack-size
        pass
    """


RAGGED = "[torch.randint(9, (random.randint(3, 20),)) for _ in range(64)]"
LENGTHS = "np.random.randint(3, 20, 64)"


@pytest.mark.parametrize(
    "parts",
    [
        ("None", "torch.ones(random.randint(3, 20))"),
        (LENGTHS, "torch.ones(self.kept[index])"),
        (RAGGED, "self.kept[index]"),
        (RAGGED, "self.kept[index].float()", "DataLoader(random_split(texts, [50, 14])[0], 8)"),
        (f"[(np.ones(length), 0) for length in {LENGTHS}]", "self.kept[index][0]"),
        ("[np.ones(torch.randint(3, 20, (1,)).item()) for _ in range(5000)]", "self.kept[index]"),
    ],
)
def test_samples_of_a_random_length(parts, finds):
    finding = finds(texts(*parts), "return ids", "return F.pad(ids, (0, 20 - len(ids)))")
    assert finding.message == "the DataLoader cannot stack samples whose axis 0 has a random size"


ALIKE = "[index for index in range(64) if len(texts[index]) == len(texts[0])]"


@pytest.mark.parametrize(
    "parts",
    [
        ("random.randint(3, 20)", "torch.ones(self.kept)", "DataLoader(texts, 8, sampler=RandomSampler(texts))"),
        ("torch.randint(3, 20, (1,))", "torch.ones(self.kept.item())"),
        (LENGTHS, "torch.ones(self.kept[1])"),
        (RAGGED, "self.kept[0]"),
        (RAGGED, "self.kept[index // 8]"),
        (f"[torch.ones(length) for length in {LENGTHS} for _ in range(8)]", "self.kept[index]"),
        ("[]", "self.kept[0] if self.kept else self.kept.append(torch.ones(random.randint(3, 20))) or self.kept[0]"),
        (LENGTHS, "torch.ones(self.kept[index])", f"DataLoader(texts, batch_sampler=[{ALIKE}])"),
        (RAGGED, "self.kept[index]", f"DataLoader(Subset(texts, {ALIKE}), 8)"),
    ],
)
def test_samples_that_share_a_random_length(parts, is_quiet):
    is_quiet(texts(*parts))


def test_a_last_batch_of_one_sample(finds):
    program = f"""{SETUP}
    for x, y in DataLoader(pairs, 7):
        nn.BatchNorm1d(3)(x)  # norm-batch
    """
    assert finds(program, "7):\n        nn", "7, drop_last=True):\n        nn").fix == "DataLoader(..., drop_last=True)"


def test_a_dataset_that_pads_its_own_batches(is_quiet):
    is_quiet(f"""{SETUP}
    class Padded(Dataset):
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return torch.ones(index + 1)
        def __getitems__(self, indices):
            return [F.pad(self[index], (0, 3 - index)) for index in indices]
    first(Padded(), 4)
    """)


@pytest.mark.parametrize(
    "length", ["random.randint(3, 9)", "np.random.randint(3, 10, size=8)[index]", "torch.randint(3, 10, (1,)).item()"]
)
def test_a_length_that_varies_is_not_the_batch_size(length, finds):
    program = f"""{SETUP}
    import random, numpy as np
    texts = [torch.ones({length}, 6) for index in range(8)]
    for steps in DataLoader(texts, 2, collate_fn=lambda batch: nn.utils.rnn.pad_sequence(batch)):
        F.cross_entropy(steps.mean(1), torch.tensor([0, 1]))  # loss-batch
    """
    finds(program, "pad_sequence(batch)", "pad_sequence(batch, batch_first=True)")


def test_tensors_of_different_lengths(finds):
    finds(f"{SETUP}\n    TensorDataset(torch.ones(9, 2), torch.ones(2, 9))  # dataset-size", "(2, 9)", "(9)")
