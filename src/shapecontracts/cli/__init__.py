"""The `shapecontracts` command. Each sub-command imports what it needs, so that `--help` is quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__


class UsageError(Exception):
    """The command was called wrongly: exit status 2."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shapecontracts",
        description="Find and explain PyTorch's shape errors.",
        epilog="Exit status: 0 for no finding, 1 for a finding, 2 for a wrong call.",
    )
    parser.add_argument("--version", action="version", version=f"shapecontracts {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", usage=usage)

    def add_fixing(command: argparse.ArgumentParser) -> None:
        command.add_argument("--fix", action="store_true", help="apply the fixes that are sure")
        command.add_argument("--diff", action="store_true", help="only print those fixes, as a patch")

    usage = "shapecontracts run [-h] [--full] [--fix] [--diff] (script.py | -m module) [argument ...]"
    run = add("run", "run a program, enforce its shape hints and explain its shape errors", usage)
    run.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    run.add_argument("--full", action="store_true", help="watch every step, however often it repeats")
    add_fixing(run)
    run.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its own arguments")

    usage = "shapecontracts annotate [-h] [--diff] [--steps N] [--contract] (script.py | -m module) [argument ...]"
    annotate = add("annotate", "run a program, and write shape hints on its functions", usage)
    annotate.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    annotate.add_argument("--diff", action="store_true", help="only print the hints, as a patch")
    annotate.add_argument("--steps", type=int, metavar="N", help="end the run after N steps of training")
    annotate.add_argument("--contract", action="store_true", help="also add the decorator that enforces the hints")
    annotate.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its own arguments")

    check = add("check", "find shape bugs in source files, without running them")
    check.add_argument(
        "paths", nargs="+", metavar="path", help="Python files, notebooks, or folders to search for them"
    )
    check.add_argument("--format", choices=["text", "json"], default="text")
    check.add_argument("--args", metavar='"..."', help="the command line that the checked script would get")
    check.add_argument("--shapes", action="store_true", help="also print the source, with each assigned tensor's shape")
    add_fixing(check)
    check.add_argument("--no-cache", action="store_true", help="neither read nor write the results of earlier checks")
    check.add_argument("-v", "--verbose", action="store_true", help="say where and why the checker lost track")

    trace = add("trace", "print each layer's shapes in a dry run")
    trace.add_argument("model", help="model.py:Net, package.module:factory or 'model.py:UNet(3, base=32)'")
    trace.add_argument(
        "samples", nargs="+", metavar="sample", help='"batch 3 32 32" for each input, or "mask: batch 9"'
    )
    trace.add_argument("--dtype", help="the samples' dtype, such as float64 or long")
    trace.add_argument("--training", action="store_true", help="run in training mode")
    trace.add_argument("--depth", type=int, metavar="N", help="show only N levels of layers")
    trace.add_argument("--valid-sizes", action="store_true", help="also search for the input sizes that work")

    server = add("server", "run a language server for editors, on standard input and output")
    server.add_argument("--stdio", action="store_true", help="changes nothing; some editors pass it")
    return parser


def _with_args_attached(words: list[str]) -> list[str]:
    """argparse would take the value in `--args --fast` for an option of ours."""
    if words[:1] != ["check"] or "--args" not in words[:-1]:
        return words
    at = words.index("--args")
    return [*words[:at], f"--args={words[at + 1]}", *words[at + 2 :]]


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(_with_args_attached(list(sys.argv[1:] if argv is None else argv)))
    try:
        status: int = import_module(f"{__name__}.{options.command}").main(options)
    except UsageError as error:
        print(f"shapecontracts {options.command}: error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 1
    return status
