"""A fix edits the place where the mistake was written, in the user's own terms."""

import pytest
from helpers import write

NET = """
class Net(nn.Module):
    def __init__(self, hidden, features):
        super().__init__()
        self.rnn = nn.GRU(features, hidden, batch_first=True, bidirectional=BOTH)
        self.head = nn.Linear(WIDTH, 3)  # the classes

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])
"""


def net(width, both=False):
    return NET.replace("WIDTH", width).replace("BOTH", str(both))


@pytest.mark.parametrize(
    ("width", "both", "mended"),
    [
        ("64", False, "hidden"),
        ("hidden", True, "hidden * 2"),
        ("64", True, "hidden * 2"),
        ("features", False, "hidden"),
    ],
)
def test_a_size_is_written_with_the_variables_in_scope(program, width, both, mended):
    source = net(width, both) + "Net(24, 5)(torch.randn(4, 9, 5))"
    program.mends(source, f"self.head = nn.Linear({mended}, 3)  # the classes")


def test_an_options_default(program):
    source = net("hidden") + (
        "import argparse\n"
        "parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--features', type=int, default=7)\n"
        "Net(24, parser.parse_args().features)(torch.randn(4, 9, 5))"
    )
    finding = program.mends(source, "parser.add_argument('--features', type=int, default=5)")
    assert finding.fixes[0].edits[0].line in [note.line for note in finding.notes]


def test_a_field_of_a_config_in_another_file(program, tmp_path):
    write(tmp_path / "config.py", "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    features: int = 7\n")
    source = net("hidden") + "from config import Config\nNet(24, Config().features)(torch.randn(4, 9, 5))"
    program.mends(source, "features: int = 5")


def test_the_call_of_a_shared_block(program):
    source = """
        class Up(nn.Module):
            def __init__(self, low, skip):
                super().__init__()
                self.conv = nn.Conv2d(low + skip, 32, 3)
            def forward(self, x):
                return self.conv(x)
        first = Up(512, 128)
        second = Up(32, 64)
        second(torch.randn(1, 96, 8, 8))
        first(torch.randn(1, 384, 8, 8))
    """
    program.mends(source, "first = Up(256, 128)")


def test_a_flatten_and_a_size_make_one_fix(program):
    source = """
        width = 8
        net = nn.Sequential(
            nn.Conv2d(1, width, 3),
            nn.Linear(width * 7 * 7, 2),
        )
        net(torch.randn(5, 1, 8, 8))
    """
    finding = program.mends(source, "nn.Linear(width * 6 * 6, 2),")
    assert "+ nn.Flatten()," in finding.fixes[0].diff


def test_an_import_is_added(program):
    source = """
        from torch import stack, randn
        rows = [randn(5, 2), randn(7, 2)]
        stack(rows)
    """
    program.findings(source)
    program.path.write_text(program.path.read_text().partition("nn\n")[2].partition("from torch import nn\n")[0])
    (finding,) = program.findings()
    assert "+ from torch import nn" in finding.fixes[0].diff
    program.mends(None, "nn.utils.rnn.pad_sequence(rows, batch_first=True)")


def test_a_value_that_several_lines_use_is_mended_where_it_is_made(program):
    source = """
        conv, one, other = nn.Conv2d(3, 4, 8), nn.Linear(4, 2), nn.Linear(4, 3)
        def embed(images):
            return conv(images)
        one(embed(torch.randn(5, 3, 8, 8)))
        other(embed(torch.randn(5, 3, 8, 8)))
    """
    program.mends(source, "return conv(images).flatten(1)")


def test_a_step_that_becomes_idle_is_removed(program):
    source = """
        y = torch.zeros(4).long()
        y = y.unsqueeze(1)
        F.cross_entropy(torch.randn(4, 3), y)
    """
    (finding,) = program.findings(source)
    assert finding.fixes[0].diff == ("- y = y.unsqueeze(1)",)


def test_an_axis_that_makes_every_size_fit_beats_a_new_size(program):
    source = """
        a, b, head = nn.Linear(3, 8), nn.Linear(3, 8), nn.Linear(16, 2)
        x = torch.randn(5, 3)
        F.cross_entropy(head(torch.cat([a(x), b(x)], dim=0)), torch.zeros(5).long()).backward()
    """
    program.mends(source, "torch.cat([a(x), b(x)], dim=1)")


def test_a_layer_that_has_taken_another_input_keeps_its_size(program):
    source = """
        a, b, head = nn.Linear(3, 8), nn.Linear(3, 6), nn.Linear(8, 2)
        head(a(torch.randn(5, 3)))
        head(b(torch.randn(5, 3)))
    """
    program.mends(source, "nn.Linear(3, 8), nn.Linear(3, 8), nn.Linear(8, 2)")


def test_a_layer_with_loaded_weights_is_not_resized_for_sure(program):
    source = """
        torch.save(nn.Linear(8, 2).state_dict(), "head.pt")
        head = nn.Linear(8, 2)
        head.load_state_dict(torch.load("head.pt"))
        head(torch.randn(5, 6))
    """
    (finding,) = program.findings(source)
    assert [(fix.is_sure, fix.title) for fix in finding.fixes] == [
        (False, "if no checkpoint has to fit it: nn.Linear(6, 2)")
    ]


def test_a_layer_that_build_has_sized_is_left_alone(program):
    source = """
        import shapecontracts as sc
        net = sc.build(nn.Sequential(nn.Conv2d(3, 16, 4), nn.Flatten(), sc.nn.Linear(..., 3)), (1, 3, 8, 8))
        image = torch.randn(3, 8, 8)
        net(image)
    """
    program.mends(source, "net(image.unsqueeze(0))")


def test_a_line_with_an_ignore_comment_is_not_edited(program):
    (finding,) = program.findings("head = nn.Linear(8, 2)  # shapecontracts: ignore\nhead(torch.randn(5, 6))")
    assert [(fix.title, fix.edits) for fix in finding.fixes] == [("nn.Linear(6, 2)", ())]


def test_a_key_is_quoted_as_the_file_does(program):
    source = """
        config = {"hidden": 12}
        nn.Sequential(nn.Linear(3, config["hidden"]), nn.Linear(16, 2))(torch.randn(5, 3))
    """
    program.mends(source, 'nn.Linear(config["hidden"], 2)')


def test_a_number_in_place_of_an_expression_is_not_sure(program):
    source = """
        features = ["age", "height", "weight"]
        nn.Linear(len(features), 2)(torch.randn(5, 7))
    """
    program.mends(source, "nn.Linear(7, 2)", is_sure=False)


def test_a_padded_length_is_never_written_into_a_layer(program):
    source = """
        words, head = nn.Embedding(9, 8), nn.Linear(8, 3)
        for lengths in ([3, 7], [2, 5]):
            x = words(nn.utils.rnn.pad_sequence([torch.ones(n).long() for n in lengths], batch_first=True))
            head(x.view(x.size(0), -1))
    """
    finding = program.mends(source, "head(x.mean(dim=1))", is_sure=False)
    assert len(finding.fixes) == 1


def test_rows_that_are_no_pixels_are_not_matched_by_flat_targets(program):
    source = """
        scores = nn.Conv2d(3, 4, 1)(torch.randn(2, 3, 4, 4))
        F.cross_entropy(scores.view(-1, 4), torch.zeros(2, 4, 4).long())
    """
    program.mends(source, "F.cross_entropy(scores, torch.zeros(2, 4, 4).long())")


def test_a_table_of_positions_is_cut_without_calling_a_layer_twice(program):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.words, self.places = nn.Embedding(9, 8), nn.Parameter(torch.zeros(1, 32, 8))
            def forward(self, ids):
                return self.words(ids) + self.places
        Net()(torch.ones(4, 7).long())
    """
    program.mends(source, "self.places[:, :ids.size(1)]")


def test_a_factor_of_one_is_left_out(program):
    source = """
        width = 10
        model = nn.Sequential(nn.Conv2d(3, width, 3), nn.Flatten(), nn.Linear(width * 2 * 6 * 6, 4))
        model(torch.randn(5, 3, 8, 8))
    """
    program.mends(source, "nn.Linear(width * 6 * 6, 4)")
