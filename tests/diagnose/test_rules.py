"""One small case for each diagnosis: what is run, the rule, and the fix."""

import warnings
from pathlib import Path

import pytest
import torch
from cases import HEADER
from helpers import load

import shapecontracts as sc
from shapecontracts.diagnose.refusals import attached_finding
from shapecontracts.findings.errors import findings_so_far
from shapecontracts.mending.applying import with_edits

PRELUDE = (
    HEADER
    + "import einops\nimport shapecontracts as sc\nr = torch.randn\ndef ids(*shape): return torch.ones(shape).long()\n"
)

REFUSED = [
    ("a, b = r(2, 3), r(2, 2); torch.cat([a, b])", "cat-size", "dim=1, the one axis"),
    ("a, b = r(2, 3, 4), r(5, 3, 6); torch.cat([a, b], 1)", "cat-size", None),
    ("a, b = r(4, 3), r(4); torch.cat((a, b), dim=1)", "cat-rank", "b.unsqueeze(1)"),
    ("a, b = r(4, 5, 3), r(4, 2); torch.concat([a, b], -1)", "cat-rank", "b[:, None].expand(-1, a.size(1), -1)"),
    ("a, b = r(2), r(2, device='meta'); torch.cat([a, b])", "device", "a.to(b.device)"),
    ("xs = [r(3), r(3)]; torch.cat(xs, 1)", "cat-dim", "torch.stack(xs, dim=1)"),
    ("xs = [r(5, 2), r(7, 2)]; torch.stack(xs)", "stack-size", "pad_sequence(xs, batch_first=True)"),
    ("xs = [r(8, 2), r(8, 2), r(3, 2)]; torch.stack(xs)", "stack-size", "if they are batches: torch.cat(xs)"),
    ("xs = [r(3, 8, 8), r(3, 9, 7)]; torch.stack(xs)", "stack-size", "resize"),
    ("xs = [r(2, 3), r(2, 4), r(2)]; torch.stack(xs)", "stack-size", None),
    (
        "s = r(1, 2, 7, 7); up = nn.ConvTranspose2d(2, 2, 2, 2)(F.max_pool2d(s, 2)); torch.cat([up, s], 1)",
        "cat-size",
        "F.interpolate(up, size=s.shape[2:])",
    ),
    ("a, b = r(3, 4), r(5, 4); a @ b", "matmul-size", "b.T"),
    ("a, b = r(2, 3, 4), r(2, 5, 4); torch.bmm(a, b)", "matmul-size", "b.transpose(-2, -1)"),
    ("a, b = r(3, 4), r(4, 5); a.mm(b.t())", "matmul-size", "remove the transpose"),
    ("a, b = r(2, 3, 4), r(2, 4); a.bmm(b)", "matmul-rank", "b.unsqueeze(2)"),
    ("a, b = r(3, 4), r(5, 6); a @ b", "matmul-size", None),
    ("a, b = r(3, 4), r(5, 4); torch.einsum('ij,jk->ik', a, b)", "einsum", "'kj' for b"),
    ("a = r(3, 4); torch.einsum('bij->b', a)", "einsum", None),
    ("a = r(5, 3); a / a.sum(1)", "broadcast-size", "sum(..., keepdim=True)"),
    ("a, b = r(5, 3), r(3, 5); a * b", "broadcast-size", "b.transpose(0, 1)"),
    ("a, m = r(2, 5, 3), r(2, 5); a * m", "broadcast-size", "m[:, :, None]"),
    ("a, b = r(5), r(5, 1); a += b", "broadcast-size", "b.squeeze(1)"),
    ("fc, a = nn.Linear(8, 6), r(2, 8); a + fc(a)", "broadcast-size", "nn.Linear(8, 8)"),
    ("a, m = r(2, 5), r(5) > 0; a[m]", "mask-size", "a[:, m]"),
    ("a, m = r(2), r(2); a.masked_fill(m, 0)", "dtype", "m.bool()"),
    ("a = r(64, 32, 7, 7); nn.Linear(100, 50)(a)", "linear-flatten", "a.flatten(1), and nn.Linear(1568, 50)"),
    ("a = r(4, 2, 3); nn.Linear(6, 1)(a.flatten())", "linear-size", ".flatten(1), which keeps the batch"),
    ("a = r(9); nn.Linear(1, 1)(a)", "linear-size", "a.unsqueeze(1)"),
    ("fc = nn.Linear(3, 1); fc(r(2, 3)); fc(r(2, 4))", "linear-size", None),
    ("a = r(4, 8, 5, 5); a.view(-1, 300)", "view-size", "a.flatten(1), and 200 inputs"),
    ("a = r(10, 1, 4, 4); a.view(64, 16)", "view-size", "a.size(0) or -1"),
    ("a = r(3, 4); a.T.view(-1)", "view-strides", ".reshape("),
    ("a = r(2, 1, 8, 8); nn.Conv2d(3, 4, 3, padding=1)(a)", "conv-channels", "nn.Conv2d(1, 4, 3, padding=1)"),
    ("a = r(2, 8, 8, 3); nn.Conv2d(3, 4, 3)(a)", "conv-channels", "a.permute(0, 3, 1, 2)"),
    ("a = r(2, 8, 8, 3); F.conv2d(a, r(4, 3, 1, 1))", "conv-channels", "a.permute(0, 3, 1, 2)"),
    ("a = r(16, 8, 8); nn.Conv2d(1, 4, 3)(a)", "conv-rank", "a.unsqueeze(1)"),
    ("a = r(16, 80); nn.Conv1d(1, 4, 3)(a)", "conv-rank", "a.unsqueeze(1)"),
    ("a = r(3, 8, 8); nn.BatchNorm2d(3)(a)", "norm-rank", "a.unsqueeze(0)"),
    ("a = r(2, 3); nn.BatchNorm2d(3)(a)", "norm-rank", "nn.BatchNorm1d(3)"),
    ("a = r(2, 9, 4); nn.BatchNorm1d(4)(a)", "norm-size", "a.transpose(1, 2)"),
    ("a = r(1, 3); nn.BatchNorm1d(3)(a)", "norm-batch", "model.eval()"),
    ("a = r(2, 5); nn.LayerNorm(4)(a)", "norm-size", "nn.LayerNorm(5)"),
    ("a = r(1, 1, 6, 6); nn.MaxPool2d(4)(F.max_pool2d(a, 2))", "input-too-small", "at least 8 in axis 2"),
    ("a = r(5, 2, 3); nn.LSTM(4, 6)(a)", "rnn-size", "nn.LSTM(3, 6)"),
    ("a = r(2, 5); nn.GRU(1, 6, batch_first=True)(a)", "rnn-size", "a.unsqueeze(-1)"),
    (
        "a, h = r(5, 2, 3), r(1, 2, 6); nn.GRU(3, 6, bidirectional=True)(a, h)",
        "rnn-state",
        "(2, 2, 6): (2 * num_layers",
    ),
    ("a, h = r(2, 5, 3), r(1, 2, 6); nn.RNN(3, 6)(a, h)", "rnn-state", "nn.RNN(3, 6, batch_first=True)"),
    ("a, h = r(2, 3), r(2, 5); nn.GRUCell(3, 6)(a, h)", "rnn-state", "(2, 6)"),
    ("nn.MultiheadAttention(10, 4)", "layer-arguments", "nn.MultiheadAttention(10, 5)"),
    ("a = r(5, 2, 6); nn.MultiheadAttention(8, 2)(a, a, a)", "attention-size", "nn.MultiheadAttention(6, 2)"),
    (
        "a, m = r(5, 2, 8), r(2, 5, 5); nn.MultiheadAttention(8, 4)(a, a, a, attn_mask=m)",
        "attention-mask",
        "m.repeat_interleave(4, dim=0)",
    ),
    (
        "a, m = r(2, 4, 5, 8), r(2, 5) > 0; F.scaled_dot_product_attention(a, a, a, m)",
        "attention-mask",
        "m[:, None, None, :]",
    ),
    (
        "layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval().requires_grad_(False); layer(r(2, 3, 6))",
        "attention-size",
        "nn.TransformerEncoderLayer(6, 2, 8",
    ),
    ("a, y = r(4, 3), ids(4, 1); F.cross_entropy(a, y)", "loss-target", "y.squeeze(1)"),
    ("a, y = r(4, 3), torch.ones(4); F.cross_entropy(a, y)", "dtype", "y.long()"),
    ("a, i = r(4, 3), torch.ones(4, 1); a.gather(1, i)", "dtype", "i.long()"),
    ("a, i = r(4), torch.ones(2); a.index_add_(0, i, r(2))", "dtype", "i.long()"),
    ("a, i = r(4, 3), ids(4); a.gather(1, i)", "index-rank", "i.unsqueeze(1)"),
    ("a, i = r(4, 3), ids(4); a.scatter_(-1, i, 1.0)", "index-rank", "i.unsqueeze(-1)"),
    ("a, i = r(4, 3), ids(4, 1, 1); a.gather(1, i)", "index-rank", "i.squeeze(2)"),
    ("y = torch.ones(4); F.one_hot(y, 3)", "dtype", "y.long()"),
    ("a, y = r(4, 3), ids(4, 3); F.nll_loss(a, y)", "loss-target", "y.argmax(dim=1)"),
    ("a, y = r(4, 3), ids(5); F.cross_entropy(a, y)", "loss-batch", None),
    ("a, y = r(4, 3), ids(4) * 3; F.cross_entropy(a, y)", "loss-target", "y - 1"),
    ("out = nn.GRU(3, 6, batch_first=True)(r(4, 9, 3))[0]; F.cross_entropy(out[-1], ids(4))", "loss-batch", "[:, -1]"),
    ("a, y = r(4, 1).sigmoid(), torch.ones(4); nn.BCELoss()(a, y)", "loss-target", "y.unsqueeze(1)"),
    ("a, y = r(4), ids(4); F.binary_cross_entropy_with_logits(a, y)", "dtype", "y.float()"),
    ("fc = nn.Linear(2, 3); a, y = fc(r(4, 2)), r(4, 2); F.mse_loss(a, y)", "loss-target", "nn.Linear(2, 2)"),
    ("a = r(2, 3).double(); nn.Linear(3, 1)(a)", "dtype", "r(2, 3).float()"),
    ("a = r(1, 3, 4, 4).byte(); nn.Conv2d(3, 1, 1)(a)", "dtype", "a.float()"),
    ("a = torch.ones(2); nn.Embedding(3, 1)(a)", "dtype", "a.long()"),
    ("a = ids(2) * 7; nn.Embedding(3, 1)(a)", "embedding-range", "at least 8"),
    ("a = r(1, 5, 1); a.squeeze().sum(1)", "no-such-axis", ".squeeze(2)"),
    ("a = r(2, 3); a.permute(0, 2, 1)", "no-such-axis", None),
    ("a = r(2, 3); einops.rearrange(a, 'b c h -> b (c h)')", "einops", None),
    ("a = r(2, 3); a.expand(4, 3)", "shape", None),
    ("a, b = r(4, 3), r(4, 5, 3); a.expand_as(b)", "broadcast-size", "a[:, None, :]"),
    (
        "rnn = nn.GRU(3, 4, bidirectional=True); _, h = rnn(r(5, 2, 3)); nn.Linear(8, 1)(h[-1])",
        "linear-size",
        "join both directions",
    ),
    ("z = r(5, 3); z @ z", "matmul-size", "z.T"),
    ("a, b = r(2, 3, 4, 5), r(2, 3, 20); a * b", "broadcast-size", "a.flatten(2)"),
    ("a, b = r(2, 5, 3), r(10, 4); torch.cat([a, b], 2)", "cat-rank", "b.unflatten(0, a.shape[:-1])"),
    ("a, b = r(2, 3, 8, 8), r(2, 3, 16, 16); a + b", "broadcast-size", "F.interpolate(a, size=b.shape[2:])"),
    ("a, b = r(2, 3, 8, 8), r(2, 3, 16, 16); torch.cat([a, b], 1)", "cat-size", "F.interpolate(a, size=b.shape[2:])"),
    ("old, new = r(1, 2, 4, 8), r(1, 2, 1, 8); torch.cat([old, new], dim=1)", "cat-size", "dim=2"),
    ("a, m = r(1, 6, 5, 9), r(1, 5) > 0; a.masked_fill(m, 0)", "broadcast-size", None),
    (
        "p, hot = nn.Conv2d(3, 5, 1)(r(2, 3, 8, 8)), F.one_hot(ids(2, 8, 8), 5); p * hot",
        "broadcast-size",
        "hot.permute(0, 3, 1, 2)",
    ),
    (
        "a, gate = r(2, 6, 4, 4), nn.Conv2d(6, 2, 1); a * gate(a)",
        "broadcast-size",
        "if all channels share one: nn.Conv2d(6, 1, 1)",
    ),
    ("h = nn.Embedding(9, 32)(ids(4, 10)); nn.Linear(32, 3)(h.sum(-1))", "linear-size", "sum(..., dim=1)"),
    ("net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Linear(16, 2)); net(r(5, 3, 4, 4))", "linear-flatten", "nn.Flatten()"),
    ("a, h = r(2, 3), r(1, 2, 6); nn.GRUCell(3, 6)(a, h)", "rnn-state", "h.squeeze(0)"),
    ("a, y = r(4, 3), ids(4); F.mse_loss(a, y)", "loss-target", "F.cross_entropy"),
    ("a, y = r(4, 3), ids(4); F.cross_entropy(a, y.unsqueeze(1))", "loss-target", "remove the unsqueeze"),
    ("a, y = r(4, 3), torch.tensor([0, 1, 2, 255]); F.cross_entropy(a, y)", "loss-target", "ignore_index=255"),
    ("a, y = r(2, 2), torch.tensor([0, 255]); F.cross_entropy(a, y)", "loss-target", "y // 255"),
    ("loss = nn.Linear(3, 1)(r(4, 3)); loss.backward(); loss.item()", "loss-scalar", "loss.mean()"),
    ("a = r(4, 1, 5, 3); b, t, c = a.shape; a.view(b, t * c)", "no-such-axis", "a.squeeze(1)"),
]
SILENT = [
    ("a, b = r(5, 1), r(5); (a - b).abs().mean()", "broadcast", "a.squeeze(1)"),
    ("a, b = r(5, 1), r(5); nn.L1Loss()(a, b)", "broadcast", "b.unsqueeze(1)"),
    ("sc.contract('n m, n')(lambda a, b: a * b)(r(4, 4), r(4))", "broadcast", "b[:, None]"),
    ("sc.attach(nn.GRU(3, 2), 'batch seq 3')(r(4, 5, 3))", "rnn-axis", "nn.GRU(3, 2, batch_first=True)"),
    (
        "sc.contract('batch seq 4')(lambda a: nn.MultiheadAttention(4, 2)(a, a, a))(r(3, 5, 4))",
        "rnn-axis",
        "batch_first=True",
    ),
    (
        "q = r(2, 4, 5, 3); o = F.scaled_dot_product_attention(q, q, q); o.reshape(2, 5, 12)",
        "merged-heads",
        "o.transpose(1, 2)",
    ),
    ("m = nn.Conv2d(1, 4, 1)(r(2, 1, 3, 3)); nn.Linear(18, 1)(m.view(-1, 18))", "view", "36 inputs"),
    ("a, y = r(8, 3), ids(8); (a.argmax(1, keepdim=True) == y).sum()", "broadcast", "argmax without keepdim"),
    ("a, y = r(2, 3, 4, 4), ids(2, 4, 4); (a.max(1, True)[1] == y).sum()", "broadcast", "[1].squeeze(1)"),
    ("a, w = r(3, 2, 4, 4), r(3).view(-1, 1, 1, 1); (a.mean((1, 2, 3)) * w).mean()", "broadcast", "w.flatten()"),
    ("score = nn.Linear(3, 1); score(r(2, 7, 3)).softmax(-1)", "softmax-axis", "dim=1"),
    ("F.nll_loss(F.log_softmax(nn.Linear(3, 5)(r(4, 3)), dim=0), ids(4))", "softmax-axis", "dim=-1"),
    ("torch.distributions.Categorical(nn.Linear(3, 5)(r(4, 3)).softmax(0))", "softmax-axis", "dim=-1"),
    ("a = r(8, 9, 3); a.view(3, 8, 9)", "reshape-image", "a.permute(2, 0, 1)"),
    ("a = r(2, 3, 8, 8); a.reshape(2, 8, 8, 3)", "reshape-image", "a.permute(0, 2, 3, 1)"),
]
# Where the fix is advice: a part of the program, and what following the advice makes of it.
ADVICE_FOLLOWED = {
    "device='meta'); torch.cat([a, b])": "device='meta'); torch.cat([a.to(b.device), b])",
    "r(3, 9, 7)]; torch.stack(xs)": "r(3, 9, 7)]; torch.stack([F.interpolate(x[None], (8, 8))[0] for x in xs])",
    "r(1, 3); nn.BatchNorm1d(3)(a)": "r(1, 3); nn.BatchNorm1d(3).eval()(a)",
    "r(1, 1, 6, 6); nn.MaxPool2d(4)": "r(1, 1, 8, 8); nn.MaxPool2d(4)",
    "> 0; a[m]": "> 0; a[:, m]",
    "r(1, 2, 6); nn.GRU(3, 6, bidirectional": "r(2, 2, 6); nn.GRU(3, 6, bidirectional",
    "r(2, 5); nn.GRUCell": "r(2, 6); nn.GRUCell",
    "* 7; nn.Embedding(3, 1)": "* 7; nn.Embedding(8, 1)",
    "'n m, n')(lambda a, b: a * b)": "'n m, n')(lambda a, b: a * b[:, None])",
    "nn.MultiheadAttention(4, 2)(a, a, a))(r(3": "nn.MultiheadAttention(4, 2, batch_first=True)(a, a, a))(r(3",
}
QUIET = [
    "torch.cat([r(2, 3), r(2, 2)], 1); torch.cat([r(2), ids(2)]); r(3) + ids(3); r(64, 50) + r(50)",
    "fc = nn.Linear(3, 1); [F.mse_loss(fc(r(n, 3)), r(n, 1)) for n in (4, 4, 1)]",
    "a, b = r(5), r(5); (a[:, None] - b).mean(); (a.view(-1, 1) - b).sum(); (r(5, 2).sum(1, keepdim=True) * b).max()",
    "a, b = r(5, 1), r(5); (a - b).abs().min(1).values.mean(); a * b",
    "a = r(5, 1); (a - a.squeeze(1)).mean(); (a - a.T).mean()",
    "a = r(6)[:, None]; (a[:5] - r(5)).relu().mean()",
    "F.mse_loss(r(5, 3), r(3)); F.mse_loss(r(1, 1), r(1)); F.mse_loss(r(5, 1), r(()))",
    "sc.contract('n m, m')(lambda a, b: a * b)(r(4, 4), r(4)); sc.contract('n m, k')(lambda a, b: a * b)(r(4, 4), r(4))",
    "sc.contract('batch seq 3')(lambda a: nn.GRU(3, 2)(a.permute(1, 0, 2)))(r(4, 4, 3)); nn.GRU(3, 2)(r(4, 5, 3))",
    "mlp = sc.attach(nn.Linear(3, 3), 'batch t 3 -> batch t 3'); sc.contract('seq batch 3')(lambda a: nn.GRU(3, 2)(mlp(a) + a))(r(4, 5, 3))",
    "q = r(2, 4, 4, 3); o = (q @ q.mT).softmax(-1) @ q; o.transpose(1, 2).reshape(2, 4, 12)",
    "q = r(2, 4, 4, 3); w = r(2, 4, 4, 4).softmax(-1); torch.einsum('bhqk,bkhd->bqhd', w, q).reshape(2, 4, 12)",
    "F.pixel_shuffle(r(2, 4, 5, 3), 2); r(2, 4, 5, 3).reshape(2, 5, 12)",
    "nn.Linear(6, 1)(r(2, 5, 6).view(-1, 6)); nn.Linear(12, 1)(r(2, 4, 6).view(-1, 12))",
    "m = nn.Conv2d(1, 8, 1)(r(2, 1, 3, 3)); F.cross_entropy(m.permute(0, 2, 3, 1).reshape(-1, 4), ids(36))",
    "y = ids(6); (y.view(-1, 1) == y).sum(); p = r(6, 3); (p.argmax(1, keepdim=True) == p.argmax(1)).sum()",
    "p = r(6, 3).argmax(1, keepdim=True); (p == p.squeeze(1)).sum()",
    "s = nn.Linear(3, 1)(r(8, 3)); (s[:4] > s[4:].squeeze(1)).float().mean()",
    "x, y, z = r(4), r(4), r(4); (x.view(-1, 1, 1) * y[:, None] * z).sum(); (r(4, 1, 3) - r(4, 3)).norm()",
    "d = r(5, 3).sum(1); (d[:, None] * d).mean(); (r(3, 2, 4, 4) * r(3).view(-1, 1, 1, 1)).mean()",
    "h = r(9, 4); w = nn.Linear(4, 2)(h).softmax(0); (w.T @ h).sum(); w.argmax(0); w.sum(1)",
    "s = r(5, 4) @ r(4, 5); F.nll_loss(s.log_softmax(0), ids(5)); nn.Linear(4, 3)(r(7, 2, 4)).softmax(0).argmax(1)",
    "score = nn.Linear(4, 1); score(r(2, 1, 4)).softmax(1); (r(2, 1, 4) @ r(2, 4, 1)).softmax(-1)",
    "experts = 1; gate = nn.Linear(4, experts); gate(r(2, 4)).softmax(1)",
    "r(2, 3, 8, 8).view(2, 3, 64); nn.Linear(4, 192)(r(2, 4)).view(2, 8, 8, 3).view(2, 3, 8, 8); r(8, 8, 1).view(1, 8, 8)",
    "nn.Linear(3, 1)(r(4, 3)).backward(r(4, 1)); nn.Linear(3, 1)(r(1, 3)).backward()",
    "a, b = r(5, 1), r(5); (a - b).mean()  # shapecontracts: ignore[broadcast]",
]


def run(folder, program):
    """The findings of a program's warnings, then of its error."""
    return run_source(folder, f"{PRELUDE}def main():\n    {program}\n")


def run_source(folder, source):
    module = load(folder, source)
    errors = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            sc.explain()(module.main)()
        except Exception as error:
            assert error.__notes__ == [str(attached_finding(error))]
            errors.append(attached_finding(error))
    return [warning.message.findings[0] for warning in caught if warning.category is sc.ShapeWarning] + errors


@pytest.mark.parametrize(("program", "rule", "fix"), REFUSED + SILENT)
def test_a_diagnosis(program, rule, fix, tmp_path):
    torch.manual_seed(0)
    (finding,) = run(tmp_path, program)
    assert (finding.rule, finding.source) == (rule, program)
    assert finding.severity == ("warning" if (program, rule, fix) in SILENT else "error")
    assert fix in (finding.fix or "") if fix else finding.fix is None, str(finding)

    broken = Path(finding.path).read_bytes()
    mended = [with_edits(own.edits, lambda _: broken)[finding.path].decode() for own in finding.fixes if own.edits]
    mended += [broken.decode().replace(old, new) for old, new in ADVICE_FOLLOWED.items() if old in program]
    assert mended or not fix
    for source in mended:
        assert run_source(tmp_path, source) == []


@pytest.mark.parametrize("program", QUIET)
def test_what_is_rightly_allowed_stays_quiet(program, tmp_path):
    assert run(tmp_path, program) == []


def test_a_scalar_target_is_not_taken_for_the_last_steps():
    """Before any trial, as such advice is shown where none can run."""
    with pytest.raises(sc.ShapeError) as caught:
        sc.nn.MSELoss()(torch.ones(2, 3, 4), torch.ones(()))
    assert findings_so_far(caught.value)[0].fix is None


def test_a_finding_spans_its_expression_in_characters(tmp_path):
    program = "größe = r(2, 3); result = größe @ größe + 1"
    (finding,) = run(tmp_path, program)
    assert f"    {program}"[finding.column : finding.end_column] == "größe @ größe"
    assert finding.end_line == finding.line
