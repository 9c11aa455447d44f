"""Values that are written into a part of a tensor."""

import pytest

ROLLOUT = "values, seen, x = torch.zeros(21, 6), torch.zeros(21, 6, 4), torch.randn(6, 4)\ncritic = nn.Linear(4, {})\n"


@pytest.mark.parametrize(
    ("outputs", "line", "mended"),
    [
        (1, "values[-1] = critic(x)", "= critic(x).squeeze(1)"),
        (1, "seen[2], values[2, :] = x, critic(x)", "= x, critic(x).squeeze(1)"),
        (2, "values[3] = critic(x).flatten()", "nn.Linear(4, 1)"),
        (5, "seen[3, ...] = critic(x)", "nn.Linear(4, 4)"),
        (1, "torch.zeros(3).index_add(0, torch.randint(3, (6,)), critic(x))", "critic(x).squeeze(1))"),
    ],
)
def test_the_value_is_made_to_fit(program, outputs, line, mended):
    program.mends(ROLLOUT.format(outputs) + line, mended)


def test_the_message_gives_the_part(program):
    (finding,) = program.findings(ROLLOUT.format(1) + "values[-1] = critic(x)")
    assert finding.message == "critic(x) (6, 1) does not fit the (6,) of values (21, 6) that it is assigned to"


def test_a_value_with_leading_ones_fits(program):
    (finding,) = program.findings("x = torch.zeros(3, 4)\nx[0] = torch.ones(1, 1, 4)[..., :3]")
    assert "(1, 1, 3) does not fit the (4,)" in finding.message
    assert program.findings("x = torch.zeros(3, 4)\nx[0] = torch.ones(1, 1, 4)") == []
