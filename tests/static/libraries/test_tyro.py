import pytest

ARGS = """
    import dataclasses, tyro
    @dataclasses.dataclass
    class Args:
        width: int = 5
"""


@pytest.mark.parametrize("start", ["main(tyro.cli(Args).width)", "tyro.cli(main)"])
def test_the_defaults_are_followed(start, finds):
    program = f"""{ARGS}
    def main(width: int = Args.width):
        nn.Linear(width, 2)(torch.ones(4))  # linear-size
    {start}
    """
    finds(program, "5", "4")


def test_a_given_command_line_leaves_the_options_unknown(is_quiet):
    is_quiet(f"{ARGS}\n    nn.Linear(tyro.cli(Args).width, 2)(torch.ones(4))", ["--width", "4"])
