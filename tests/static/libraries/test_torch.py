import pytest

PACKED = """
    from torch.nn.utils.rnn import *
    packed = pack_padded_sequence(torch.randn(4, 7, 8), [7, 5, 3, 2], batch_first=True)
"""


def test_old_idioms(knows):
    setup = """
        import numpy as np
        from torch.autograd import Variable
        Floats = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor
        model, x = nn.DataParallel(nn.Linear(3, 2)).cpu(), torch.ones(4, 3)
        weight = next(model.parameters()).data
    """
    results = [
        "Variable(Floats(4, 1).fill_(1.0), requires_grad=False)",
        "Variable(x.type(Floats))",
        "torch.FloatTensor(np.zeros((2, 5)))",
        "torch.LongTensor([1, 2])",
        "torch.Tensor(x.size()).normal_()",
        "weight.new(2, 4, 6).zero_()",
        "weight.new_zeros(5)",
        "model.module(x)",
        "x.clone().resize_(6, 2)",
        "x.clone().unsqueeze_(0)",
    ]
    knows(setup, results)


def test_distributions_and_scaled_losses(knows):
    setup = """
        from torch.distributions import Categorical, Normal
        choice, noise = Categorical(logits=torch.ones(4, 3)), Normal(torch.ones(4, 2), 1.0)
    """
    results = ["choice.sample()", "choice.entropy()", "noise.log_prob(noise.rsample())"]
    knows(setup, [*results, "torch.amp.GradScaler('cpu').scale(torch.ones(2))"])


def test_lazy_layers_masks_and_autograd(knows):
    setup = """
        class Halve(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x[::2]
        x, mask = torch.ones(6, 2, 8, requires_grad=True), nn.Transformer.generate_square_subsequent_mask(6)
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 4, batch_first=True), 1).eval()
        lazy = nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(5))
    """
    results = [
        "Halve.apply(x)",
        "torch.autograd.grad(x.sum(), x)[0]",
        "lazy(x)",
        "lazy[3].weight",
        "nn.Transformer(8, 2, 1, 1, 4)(x, x, tgt_mask=mask)",
        "encoder(x.transpose(0, 1), mask)",
        "encoder(x, src_key_padding_mask=torch.zeros(6, 2, dtype=torch.bool))",
    ]
    knows(setup, results)


@pytest.mark.parametrize("table", ["self.register_buffer('table', doubles)", "self.table = nn.Parameter(doubles)"])
def test_a_model_that_is_made_float(table, is_quiet):
    is_quiet(f"""
        class Net(nn.Module):
            def __init__(self, doubles):
                super().__init__()
                {table}
            def forward(self, x):
                return x @ self.table
        nn.Sequential(Net(torch.eye(4).double())).float()(torch.ones(4))
    """)


def test_that_leaves_the_inputs_as_they_are(finds):
    finds("nn.Linear(4, 1).float()(torch.ones(4).double())  # dtype", ".double()", "")


def test_a_lazy_layer_keeps_its_first_size(finds):
    finds("lazy = nn.LazyLinear(2)\nlazy(torch.ones(3))\nlazy(torch.ones(4))  # linear-size", "ones(4)", "ones(3)")


def test_a_process_is_followed_into_its_target(check):
    program = """
        import torch.multiprocessing as mp
        def train(model):
            model(torch.ones(4))
        if __name__ == "__main__":
            mp.Process(target=train, args=(nn.Linear(3, 2),)).start()
    """
    assert [finding.rule for finding in check(program).findings] == ["linear-size"]


def test_packed_sequences(knows):
    setup = f"""{PACKED}
    out, (h, c) = nn.LSTM(8, 16, 2, bidirectional=True)(packed)
    """
    exact = ["h", "nn.GRU(8, 5)(packed, torch.zeros(1, 4, 5))[1]", "pad_packed_sequence(out, total_length=9)[0]"]
    knows(setup, exact, partly=["pad_packed_sequence(out, batch_first=True)[0]", "packed[0]", "out.data"])


@pytest.mark.parametrize(
    ("line", "old", "new"),
    [
        ("nn.GRU(9, 5)(packed)  # rnn-size", "GRU(9", "GRU(8"),
        ("nn.GRU(8, 5)(packed, torch.zeros(1, 7, 5))  # rnn-state", "(1, 7, 5)", "(1, 4, 5)"),
        ("out, h, c = nn.LSTM(8, 5)(torch.ones(3, 2, 8))  # unpack", "h, c", "(h, c)"),
        ("out, (h, c) = nn.GRU(8, 5)(torch.ones(3, 2, 8))  # unpack", "(h, c)", "h"),
        ("q, k, v = torch.ones(2, 16).split(8, dim=1)  # unpack", "16", "24"),
        ("b, t, c = torch.ones(2, 3, 4, 5).shape  # no-such-axis", "b, t", "b, *t"),
    ],
)
def test_a_recurrent_layer_and_unpacking(line, old, new, finds):
    finds(f"{PACKED}    {line}", old, new)
