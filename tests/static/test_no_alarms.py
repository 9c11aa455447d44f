"""Correct programs that a checker could take for wrong ones. Each is also run."""

import pytest

PROGRAMS = {
    "a config that is changed through its dict": """
        class Config:
            width = 3
        config = Config()
        vars(config).update(width=4)
        nn.Linear(config.width, 2)(torch.ones(8, 4))
    """,
    "a config that unknown code can reach": """
        widen = eval("lambda config, **more: config['model'].update(width=4)")
        config = {"model": {"width": 3}}
        part = config["model"]
        widen(config, **eval("{}"))
        nn.Linear(part["width"], 2)(torch.ones(8, 4))
    """,
    "a U-Net that halves nine times": """
        class Hourglass(nn.Module):
            def __init__(self):
                super().__init__()
                self.down, self.up = nn.Conv2d(1, 1, 2, stride=2), nn.ConvTranspose2d(1, 1, 2, stride=2)
            def forward(self, x):
                skips = []
                for _ in range(9):
                    skips.append(x)
                    x = self.down(x)
                while skips:
                    x = self.up(x) + skips.pop()
                return x
    """,
    "the same, with channels that only a layer settles": """
        down, up = nn.Conv2d(3, 3, 2, stride=2), nn.ConvTranspose2d(3, 3, 2, stride=2)
        def hourglass(x: Float[Tensor, "b c h w"]):
            skips = [x := down(x) for _ in range(8)]
            for skip in skips[-2::-1]:
                x = up(x) + skip
    """,
    "defaults that no call uses": """
        def run(width=3):
            return nn.Linear(width, 2)(torch.ones(8, 4))
        class Net(nn.Module):
            def __init__(self, channels=3):
                super().__init__()
                self.conv = nn.Conv2d(channels, 4, 3)
            def smoke_test(self):
                return self.conv(torch.ones(1, 1, 8, 8))
    """,
    "keywords in another order": """
        x = torch.randn(2, 5, 8)
        F.scaled_dot_product_attention(x, attn_mask=torch.ones(5, 5, dtype=torch.bool), value=x, key=x)
        x.masked_fill(value=torch.tensor(0.0), mask=x > 0)
    """,
    "changes of layout and of shape in place": """
        x = torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last)
        x.permute(0, 2, 3, 1).view(-1, 3)
        y = torch.randn(2, 3)
        y.set_(torch.randn(3, 2))
        y @ torch.randn(2, 4)
        torch.randn(4, 5)[torch.tensor([1, 0, 1, 0], dtype=torch.uint8)]
    """,
    "a stub's result has its input's dtype": """
        from torchvision.ops import box_iou
        box_iou(torch.rand(3, 4).double(), torch.rand(5, 4).double()) @ torch.rand(5).double()
    """,
    "context managers that switch a model's mode": """
        import contextlib
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x) if self.training else x
        class Evaluating:
            def __enter__(self):
                net.eval()
            def __exit__(self, *error):
                net.train()
        @contextlib.contextmanager
        def evaluating(model):
            model.eval()
            try:
                yield model
            finally:
                model.train()
        def embed(x):
            with evaluating(net) as same:
                return same(x).view(3)
        net = Net(3, 5)
        with Evaluating():
            net(torch.ones(3)).view(3)
        net(embed(torch.ones(3))).view(5)
    """,
    "a finally that runs after a break": """
        width = 3
        for attempt in range(2):
            try:
                break
            finally:
                width = 4
        nn.Linear(width, 2)(torch.ones(4))
    """,
    "a frozen config that sets its own fields": """
        import dataclasses, os
        @dataclasses.dataclass(frozen=True)
        class Config:
            width: int = 3
            def __post_init__(self):
                for field in dataclasses.fields(self):
                    object.__setattr__(self, field.name, int(os.environ.get(field.name, 4)))
        nn.Linear(Config().width, 2)(torch.ones(4))
    """,
    "weights that are made double one by one": """
        net = nn.Linear(3, 2)
        for weight in net.parameters():
            weight.data = weight.data.double()
        net(torch.ones(3).double())
    """,
    "a decoder whose inputs are unknown": """
        class Decoder(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.gru, self.out = nn.GRU(width, width), nn.Linear(2 * width, 9)
            def forward(self, step, attend):
                output, _ = self.gru(step)
                return self.out(torch.cat([output.squeeze(0), attend(output)], 1))
    """,
    "channels that no probe can be multiplied by": """
        class Down(nn.Module):
            def __init__(self, inputs, outputs):
                super().__init__()
                self.steps = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs))
            def forward(self, x):
                return self.steps(x)
    """,
    "a hint in the body that is meant for one arm of a union": """
        def scaled(x: Float[Tensor, "b t d"] | Float[Tensor, "b t heads d"], hook):
            scale: Float[Tensor, "b t 1"] = hook(x.std(-1, keepdim=True))
            return x / scale
    """,
    "a constructor's name for a method's axis": """
        class Features(nn.Module):
            def __init__(self, basis: Float[Tensor, "m n"]):
                super().__init__()
                self.basis = basis
            def forward(self, x: Float[Tensor, "batch inputs"]):
                return x @ self.basis
    """,
    "a property with a setter": """
        class Config:
            width = 3
            @property
            def half(self):
                return self.width // 2
            @half.setter
            def half(self, value):
                self.width = 2 * value
        config = Config()
        config.half = 2
        nn.Linear(config.width, config.half)(torch.ones(4)).view(2)
    """,
    "a handler that could catch it": """
        try:
            nn.Linear(3, 2)(torch.ones(8, 4))
        except (KeyError, RuntimeError):
            pass
    """,
    "a condition on a size, under any name": """
        import random
        x = torch.ones(8, random.choice([3, 4]))
        flag = x.shape[1] == 3
        if flag:
            nn.Linear(3, 2)(x)
        else:
            nn.Linear(4, 2)(x)
    """,
    "more inputs of unknown rank than can be tried together": """
        class Fusion(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Linear(4, 8)
            def forward(self, a, b, c, d, e, f):
                a, b, c, d, e, f = map(self.embed, (a, b, c, d, e, f))
                return b.permute(1, 0), a.sum(3)
    """,
    "a mask that picks another number of items in the last batch": """
        for z in torch.utils.data.DataLoader(torch.randn(14, 5), 8):
            (z @ z.T)[~torch.eye(len(z), dtype=torch.bool)].view(len(z), -1)
    """,
    "an iterator that is used bit by bit": """
        import itertools
        widths = iter([3, 4, 5, 6])
        first, second = (list(itertools.islice(widths, 2)) for _ in range(2))
        nn.Linear(*second)(torch.ones(5))
        widths = iter([3, 4, 4, 6])
        nn.Sequential(*[nn.Linear(*pair) for pair in zip(widths, widths)])(torch.ones(3))
        widths = (width for width in [3, 4])
        for width in widths:
            break
        nn.Linear(next(widths), 2)(torch.ones(4))
    """,
    "classes that a decorator or a base class changes": """
        import attrs
        def wider(cls):
            cls.width = 4
            return cls
        def setting(**values):
            def apply(cls):
                for name, value in values.items():
                    setattr(cls, name, value)
                return cls
            return apply
        @attrs.define
        class Record:
            width: int = 3
        @wider
        class Decorated:
            width = 3
        @setting(width=4)
        class Set:
            width = 3
        class Base:
            width = 3
            def __init_subclass__(cls):
                cls.width = 4
        class Heir(Base): ...
        nn.Linear(Record(width=4).width, 2)(torch.ones(4))
        nn.Linear(Decorated.width, 2)(torch.ones(4))
        nn.Linear(Set.width, 2)(torch.ones(4))
        nn.Linear(Heir().width, 2)(torch.ones(4))
    """,
    "a cached config that is changed": """
        import functools
        @functools.lru_cache(maxsize=None)
        def config(name):
            return {"width": 3}
        class Task:
            @functools.cached_property
            def sizes(self):
                return [3]
        task = Task()
        config("wide")["width"] = task.sizes[0] = 4
        nn.Linear(config("wide")["width"], config("other")["width"])(torch.ones(4)).view(3)
        nn.Linear(task.sizes[0], Task().sizes[0])(torch.ones(4)).view(3)
    """,
    "random lengths that are overwritten": """
        import numpy as np
        def padded(lengths):
            return nn.utils.rnn.pad_sequence([torch.ones(length) for length in lengths], batch_first=True)
        longest, clamped, zeroed = (torch.randint(3, 10, (8,)) for _ in range(3))
        raised = np.random.randint(3, 10, 8)
        longest[0] = raised[0] = 10
        clamped.clamp_(max=2)
        zeroed *= 0
        padded(zeroed) @ torch.ones(0)
        nn.Linear(10, 2)(padded(longest)), nn.Linear(10, 2)(padded(raised)), nn.Linear(2, 2)(padded(clamped))
    """,
    "a set that is asked for its class": """
        nn.Linear(4 if isinstance({1, 2}, set) else 3, 2)(torch.ones(4))
    """,
    "a generator expression that reads what it has given": """
        layers, x = [nn.Linear(4, 6), nn.Linear(6, 8)], torch.ones(2, 4)
        maps = [x]
        maps.extend(layer(maps[-1]) for layer in layers)
        nn.Linear(18, 1)(torch.cat(maps, 1))
        for y in (layer(x) for layer in layers):
            x = y
    """,
    "generators that share state with their consumers": """
        class Batches:
            def __iter__(self):
                for self.rows in (4, 2):
                    yield torch.ones(self.rows, 2, 3)
        batches, norm, width = Batches(), nn.BatchNorm1d(4), 4
        for x in batches:
            nn.Linear(6, 1)(x.view(batches.rows, -1))
        def predictions():
            norm.eval()
            yield torch.ones(1, 4)
            norm.train()
        for x in predictions():
            norm(x)
        def endless():
            while True:
                yield torch.ones(width)
        stream = endless()
        next(stream)
        width = 8
        nn.Linear(8, 1)(next(stream))
    """,
    "a weight that is replaced in torch's own table": """
        layer = nn.Linear(3, 2)
        layer._parameters["weight"] = torch.ones(2, 4)
        layer(torch.ones(4))
    """,
    "a view of an unknown number of rows": """
        import os
        rows = int(os.environ.get("ROWS", 4))
        nn.Linear(6, 1)(torch.ones(4, 2, 3).view(rows, -1))
    """,
    "an image and an array that are resized in place": """
        import numpy as np
        from PIL import Image
        small, clear, rows = Image.new("RGB", (64, 32)), Image.new("RGB", (8, 8)), np.ones(12, np.float32)
        small.thumbnail((16, 16))
        clear.putalpha(255)
        rows.resize((3, 4), refcheck=False)
        torch.tensor(np.array(small)).view(8, 16, 3)
        torch.tensor(np.array(clear)).view(8, 8, 4)
        nn.Linear(4, 1)(torch.from_numpy(rows))
    """,
    "an image that is deep on one way only": """
        import os
        from PIL import Image
        from torchvision.transforms import PILToTensor
        image = Image.new("RGB", (8, 8))
        grey = image.convert("L") if os.environ.get("AS_BYTES") else image.convert("F")
        nn.Conv2d(1, 2, 3)(PILToTensor()(grey))
    """,
    "a helper for two classes or many": """
        labels = torch.randint(2, (8,))
        logits = nn.Linear(2, 1)(torch.ones(8, 2))
        guesses = logits.softmax(dim=1).argmax(dim=1) if len(labels.unique()) > 2 else logits.sigmoid().round()
    """,
    "a lazy layer's weight before its first call": """
        layer = nn.LazyLinear(2)
        print(f"{layer.weight.dtype}")
    """,
    "a head on an unknown backbone, with a result of more axes declared": """
        from jaxtyping import Float
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.head = eval("nn.Identity()"), nn.Linear(8, 5)
            def forward(self, x: Float[torch.Tensor, "batch seq d"]) -> Float[torch.Tensor, "batch seq 5"]:
                return self.head(self.body(x))
            def by_step(self, x: Float[torch.Tensor, "seq batch d"]) -> Float[torch.Tensor, "seq batch 5"]:
                return self.head(self.body(x))
        Tagger()(torch.ones(2, 3, 8)), Tagger().by_step(torch.ones(2, 3, 8))
    """,
    "a fallback for a package that isn't installed": """
        try:
            from fused_kernels_of_a_vendor import attention
            width = 128
        except ImportError:
            attention, width = None, 96
        nn.Linear(96, 1)(torch.ones(width))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_correct_program(name, is_quiet):
    is_quiet(PROGRAMS[name])
