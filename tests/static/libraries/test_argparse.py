import pytest

PARSER = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--width", type=int, default=8)
    parser.add_argument("-d", "--head-width", type=int, default=8)
"""


def test_a_default_is_followed_and_blamed(finds):
    program = f"""{PARSER}
    parser.add_argument("--inputs", type=int, default=6)
    args = parser.parse_args()
    nn.Linear(args.inputs, 2)(torch.ones(4, 5))  # linear-size
    """
    finding = finds(program, "default=6", "default=5")
    assert [note.message for note in finding.notes] == ["--inputs, which sets its in_features, comes from here"]


def test_set_defaults_and_a_parser_in_a_function(finds):
    program = f"""{PARSER}
    def options():
        parser.set_defaults(width=9)
        return parser.parse_known_args()[0]
    def main(args):
        nn.Linear(args.head_width, 2)(torch.ones(4, args.width))  # linear-size
    if __name__ == "__main__":
        main(options())
    """
    finds(program, "width=9", "width=8")


@pytest.mark.parametrize("arguments", [["--width", "9"], ["--width=9"], ["--wid", "9"], ["-d", "9"]])
def test_a_given_command_line(arguments, finds, is_quiet):
    program = f"""{PARSER}
    args = parser.parse_args()
    nn.Linear(args.head_width, 2)(torch.ones(4, args.width))  # linear-size
    """
    finds(program, "args.head_width", "args.width", arguments)
    is_quiet(program)


@pytest.mark.parametrize("change", [" = ['a', *wider]", " += wider", ".extend(wider)", "[1:] = wider"])
@pytest.mark.parametrize("arguments", [None, ["-d", "9"]])
def test_a_script_that_changes_its_own_command_line(change, arguments, is_quiet):
    program = f"""{PARSER}
    import sys
    wider = ["--width", "9"]
    sys.argv{change}
    nn.Linear(parser.parse_args().width, 2)(torch.ones(9))
    """
    is_quiet(program, arguments)


def test_flags_lists_groups_and_commands(knows):
    setup = f"""{PARSER}
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 4])
    parser.add_argument("--text", type=int, default="7")
    parser.add_argument_group("more").add_argument("--no-bias", dest="bias", action="store_false")
    other = argparse.ArgumentParser(parents=[parser], add_help=False)
    commands = other.add_subparsers(dest="command")
    commands.add_parser("fit").add_argument("--rows", type=int, default=2)
    args, fit = parser.parse_args(), other.parse_args(["--width", "3", "fit", "--rows", "5"])
    """
    shapes = ["args.sizes", "args.text", "1 if args.bias else 2", "fit.rows, fit.width", "vars(args)['head_width']"]
    knows(setup, [f"torch.ones({shape})" for shape in shapes])


def test_a_required_option_is_any_value_that_fits(check):
    program = f"""{PARSER}
    parser.add_argument("--inputs", type=int, required=True)
    parser.add_argument("--data", choices=["small", "large"], required=True)
    args = parser.parse_args()
    nn.Linear(args.inputs, 2)(torch.ones(4, 5))
    nn.Linear(5, 2)(torch.ones(4, 3 if args.data == "small" else 5))
    """
    assert check(program).findings == []
    assert len(check(program, arguments=["--inputs", "4", "--data", "small"]).findings) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--depth", "3"], "this script has no option --depth"), (["--width", "x"], "--width takes a number, not 'x'")],
)
def test_a_command_line_that_the_script_would_refuse(arguments, message, check):
    (note,) = check(f"{PARSER}\n    parser.parse_args()", arguments=arguments).findings
    assert (note.rule, note.severity) == ("setup", "note")
    assert message in note.message
