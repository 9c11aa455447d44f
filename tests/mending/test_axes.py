"""Fixes for an axis that is missing, stray or in the wrong place."""

import pytest


def test_an_axis_that_a_later_line_needs_too_goes_to_the_variable(program):
    """With the axis at its first use alone, the second would run, and give (6, 6)."""
    source = """
        first = torch.arange(6) * 4
        plays = first + torch.randint(20, (6, 11))
        negative = first + torch.randint(20, (6, 1))
    """
    program.mends(source, "first = (torch.arange(6) * 4)[:, None]")


def test_positions_times_frequencies(program):
    source = """
        positions = torch.arange(20).float()
        frequencies = torch.exp(-torch.arange(0, 32, 2).float())
        table = torch.zeros(20, 32)
        table[:, 0::2] = torch.sin(positions * frequencies)
        table[:, 1::2] = torch.cos(positions * frequencies)
    """
    program.mends(source, "positions = torch.arange(20).float().unsqueeze(1)")


def test_two_rows_whose_product_is_only_summed_get_no_edit(program):
    (finding,) = program.findings("(torch.arange(20.0) * torch.rand(16)).sum()")
    assert (finding.rule, finding.fixes) == ("broadcast-size", ())


def test_a_stray_axis_in_one_piece_of_a_cat(program):
    source = """
        user, context = torch.randn(6, 24), torch.randn(6, 1, 24)
        scores = nn.Linear(48, 3)(torch.cat([user, context], dim=-1))
        F.cross_entropy(scores, torch.randint(3, (6,))).backward()
    """
    program.mends(source, "torch.cat([user, context.squeeze(1)], dim=-1)")


@pytest.mark.parametrize(
    ("index", "mended", "is_sure"),
    [("torch.zeros(4, 5)", "table[index.long()]", True), ("torch.ones(6)", "table[index.bool()]", False)],
)
def test_an_index_of_floats_may_be_a_mask(program, index, mended, is_sure):
    program.mends(f"table, index = torch.randn(6, 3), {index}\ntable[index]", mended, is_sure)


@pytest.mark.parametrize("loss", ["nn.CTCLoss()", "F.ctc_loss"])
@pytest.mark.parametrize("lengths", ["torch.full((4,), {})", "[{}] * 4"])
def test_ctc_takes_time_first(program, loss, lengths):
    source = f"""
        scores = nn.Linear(8, 29)(torch.randn(4, 28, 8)).log_softmax(-1)
        {loss}(scores, torch.randint(1, 29, (4, 7)), {lengths.format(28)}, {lengths.format(7)}).backward()
    """
    program.mends(source, "(scores.transpose(0, 1), torch.randint")


@pytest.mark.parametrize(
    ("line", "mended"),
    [
        ("load = torch.sin(steps + torch.rand(5)) + torch.randn(20, 5)", "steps.unsqueeze(1) + torch.rand(5)"),
        ("path = torch.randn(6, 1, 2) * steps + torch.randn(6, 20, 2)", "* steps[:, None]"),
    ],
)
def test_a_range_gets_an_axis_of_its_own(program, line, mended):
    program.mends(f"steps = torch.arange(20)\n{line}", mended)


@pytest.mark.parametrize(
    ("pooled", "mended"),
    [("y[-1]", "rnn(x.permute(2, 0, 1))"), ("y[:, -1]", "nn.GRU(8, 5, batch_first=True)")],
)
def test_an_rnn_after_a_convolution_never_takes_samples_for_steps(program, pooled, mended):
    source = f"""
        rnn = nn.GRU(8, 5)
        x = nn.Conv1d(2, 8, 3)(torch.randn(4, 2, 20))
        y, _ = rnn(x)
        F.cross_entropy({pooled}, torch.randint(5, (4,))).backward()
    """
    program.mends(source, mended)


def test_a_dim_that_only_runs_by_broadcasting_is_no_rival(program):
    source = """
        head = nn.Conv2d(4, 1, 1)
        frames = torch.stack([head(torch.randn(6, 4, 8, 9)) for _ in range(3)], dim=0)
        (frames - torch.randn(6, 3, 1, 8, 9)).square().mean().backward()
    """
    program.mends(source, "dim=1)")


@pytest.mark.parametrize(("kernel", "mended"), [("3", "x.flatten(1, 2).permute"), ("(4, 3)", "x.squeeze(2).permute")])
def test_a_permute_of_one_axis_too_many(program, kernel, mended):
    source = f"""
        x = nn.Conv2d(1, 8, {kernel})(torch.randn(5, 1, 4, 20))
        y, _ = nn.GRU({16 if kernel == "3" else 8}, 7)(x.permute(2, 0, 1))
        F.cross_entropy(y[-1], torch.randint(7, (5,))).backward()
    """
    program.mends(source, mended)


def test_a_video_without_its_channel(program):
    source = """
        def encode(frames):
            b, t, c, h, w = frames.shape
            return torch.stack([conv(frames[:, k]) for k in range(t)])

        conv = nn.Conv2d(1, 3, 3)
        encode(torch.randn(6, 4, 8, 9)).mean().backward()
    """
    program.mends(source, "frames = frames.unsqueeze(2)")


def test_an_unflatten_resizes_the_layer_before_it(program):
    source = """
        net = nn.Sequential(nn.Linear(16, 72), nn.Unflatten(1, (24, 3, 3)), nn.ConvTranspose2d(24, 1, 4))
        net(torch.randn(5, 16))
    """
    program.mends(source, "nn.Linear(16, 216)")


def test_a_flattened_head_is_meant_to_have_one_output(program):
    source = """
        head = nn.Linear(9, 2)
        F.binary_cross_entropy_with_logits(head(torch.randn(6, 9)).view(-1), torch.rand(6)).backward()
    """
    program.mends(source, "nn.Linear(9, 1)")


def test_a_dim_that_sets_the_batch_against_itself_is_no_fix(program):
    source = """
        head = nn.Conv2d(4, 1, 1)
        frames = torch.stack([head(torch.randn(6, 4, 8, 9)) for _ in range(3)], dim=1)
        (frames - torch.randn(6, 3, 8, 9)).square().mean().backward()
    """
    finding = program.mends(source, "[:, :, None")
    assert "dim=2" not in finding.fix


def test_a_state_with_the_batch_first_keeps_its_variables(program):
    source = """
        layers, x = 2, torch.randn(5, 9, 4)
        nn.GRU(4, 16, layers, batch_first=True)(x, torch.zeros(len(x), layers, 16))
    """
    program.mends(source, "torch.zeros(layers, len(x), 16)")


def test_a_chunk_along_the_batch(program):
    source = """
        scale, shift = nn.Linear(8, 32)(torch.randn(6, 8)).chunk(2, dim=0)
        (torch.randn(6, 16) * scale + shift).sum().backward()
    """
    program.mends(source, ".chunk(2, dim=1)")


def test_two_spellings_of_one_transpose_are_no_rivals(program):
    source = """
        items = torch.randn(6, 11, 20)
        weights = nn.Linear(20, 3)(items).softmax(1)
        torch.bmm(weights, items).sum().backward()
    """
    program.mends(source, "torch.bmm(weights.transpose(1, 2), items)")


def test_a_width_is_found_through_a_flatten(program):
    source = """
        head = nn.Linear(8, 2)
        out, target = head(torch.randn(6, 20, 8)), torch.randn(6, 20)
        (out.reshape(len(out), -1) - target).norm().backward()
    """
    program.mends(source, "nn.Linear(8, 1)")


def test_axes_move_before_a_line_that_reads_their_sizes(program):
    source = """
        conv = nn.Conv2d(3, 4, 3, stride=2)

        def segment(x):
            size = x.shape[-2:]
            x = conv(x)
            return F.interpolate(x, size=size)

        for images in torch.randn(2, 5, 12, 16, 3):
            F.cross_entropy(segment(images), torch.randint(4, (5, 12, 16))).backward()
    """
    program.mends(source, "+ x = x.permute(0, 3, 1, 2)")


@pytest.mark.parametrize(
    "cut",
    [
        "a, b = y.chunk(2, dim=2)",
        "a, b = y.split(5, dim=3)",
        "a, b = y.tensor_split(2, dim=3)",
        "a, b = y[:, :, :4], y[:, :, 4:]",
        "a, b = y[..., 1:].relu(), y",
        "a, b = y.narrow(2, 0, 3), y",
    ],
)
@pytest.mark.parametrize("use", ["a + b", "torch.cat([a, b], 1)", "F.mse_loss(a, b)", "F.mse_loss(b, a)"])
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_piece_of_a_map_is_not_stretched(program, cut, use):
    finding = program.findings(f"y = nn.Conv2d(3, 4, 3, padding=1)(torch.rand(2, 3, 9, 9))\n{cut}\n{use}")[-1]
    assert "interpolate" not in str(finding)
    assert cut in [program.path.read_text().splitlines()[note.line - 1] for note in finding.notes]


def test_a_crop_that_was_pooled_since_is_stretched(program):
    source = """
        crop = torch.rand(2, 3, 20, 20)[:, :, :16, :16]
        crop + F.max_pool2d(crop, 2)
    """
    program.mends(source, "F.interpolate(F.max_pool2d(crop, 2), size=crop.shape[2:])", is_sure=False)
