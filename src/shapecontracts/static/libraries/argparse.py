"""argparse: a script is followed with its options' defaults, or with the command line given by `--args`."""

import argparse
import ast
import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from ...findings.finding import finding_at
from ...findings.sites import Site
from ..sizes.size import Origin, first_written
from ..source import Source
from ..values.base import Bystander, Value, dotted_of, is_plain, leaves
from ..values.instances import Instance
from ..values.series import listed
from ..values.unknown import Unknown
from .files import CommandLine
from .registry import follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless("argparse")
_MOST_CHOICES = 8
_FLAG_DEFAULTS = {"store_true": False, "store_false": True}
_PLAIN_ACTIONS = ("store", "store_true", "store_false", "store_const", "append", "count", "extend")


@dataclass(eq=False)
class Option(Value):
    flags: tuple[str, ...]
    settings: dict[str, Any]
    site: Site

    @property
    def is_positional(self) -> bool:
        return not self.flags[0].startswith("-")

    @property
    def name(self) -> str:
        return next((flag for flag in self.flags if flag.startswith("--")), self.flags[0])

    @property
    def dest(self) -> str:
        return str(self.settings.get("dest") or self.name.lstrip("-").replace("-", "_"))

    @property
    def action(self) -> str:
        """Empty for one of the user's own."""
        action = self.settings.get("action", "store")
        return action if isinstance(action, str) else dotted_of(action)

    @property
    def is_required(self) -> bool:
        may_be_left_out = self.settings.get("nargs") in ("?", "*") if is_plain(self.settings.get("nargs")) else False
        return (self.is_positional and not may_be_left_out) or self.settings.get("required", False) is not False

    def converted(self, run: "Run", text: Any) -> Any:
        if isinstance(text, list):
            return run.heap.born([self.converted(run, item) for item in text])
        kind = self.settings.get("type")
        return run.call(kind, [text]) if isinstance(text, str) and kind is not None else text

    def default(self, run: "Run") -> Any:
        if self.is_required:
            return self._guess(run)
        value = self.settings.get("default", _FLAG_DEFAULTS.get(self.action))
        if dotted_of(value) == "argparse.SUPPRESS":
            return run.unknown(f"`{self.name}` has no default")
        return run.default(self.converted(run, value) if isinstance(value, str) else value, self.dest)

    def _guess(self, run: "Run") -> Any:
        """Any of the values that the script provides for; a failure counts only if it comes with each."""
        choices = self.settings.get("choices")
        values = _compared_with(run.source, self.dest) if choices is None else listed(run, choices)
        if values and is_plain(values) and len(values) <= _MOST_CHOICES and "nargs" not in self.settings:
            return run.probe.choose(self.name, values)
        unknown = run.made_up(self.dest, "setting")
        hint = f'`--args "{self.name} ..."` would help'
        unknown.cause = unknown.cause._replace(reason=f"`{self.name}` has no default", site=self.site, hint=hint)
        return unknown


@functools.lru_cache(maxsize=16)
def _compared_with(source: Source, dest: str) -> list[str]:
    """The strings that the script compares an option with."""
    tests = [node for node in ast.walk(source.tree) if isinstance(node, ast.Compare)]
    tests = [node for node in tests if isinstance(node.left, ast.Attribute) and node.left.attr == dest]
    parts = (part for node in tests for part in ast.walk(node.comparators[0]) if isinstance(part, ast.Constant))
    return list(dict.fromkeys(part.value for part in parts if isinstance(part.value, str) and part.value))


class _Refused(Exception):
    pass


class _RealParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Refused(message)


class Parser(Bystander):
    """It also stands for its groups, and for the result of `add_subparsers`."""

    title = "an argument parser"
    is_mutable = True

    def __init__(self, run: "Run") -> None:
        self.options: dict[tuple[str, ...], Any] = run.heap.born({})
        self.defaults: dict[str, Any] = run.heap.born({})
        self.commands: dict[str, Any] = run.heap.born({})
        self.command_dest: Any = None
        run.heap.born(self)

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def call_add_argument(self, run: "Run", *flags: Any, **settings: Any) -> Any:
        if not flags or not all(isinstance(flag, str) and flag for flag in flags):
            return NotImplemented
        if not isinstance(settings.get("dest"), str | None):
            return NotImplemented
        option = Option(flags, settings, run.site())
        if "default" in settings:
            run.heap.set(self.defaults, option.dest, option)
        run.heap.set(self.options, flags, option)
        return run.harmless("it is an option")

    def call_add_argument_group(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        return self

    call_add_mutually_exclusive_group = call_add_argument_group

    def call_set_defaults(self, run: "Run", **defaults: Any) -> None:
        for name, value in defaults.items():
            run.heap.set(self.defaults, name, first_written(value, Origin("option", run.site(), name)))

    def call_add_subparsers(self, run: "Run", **settings: Any) -> Any:
        self.command_dest = settings.get("dest")
        return self

    def call_add_parser(self, run: "Run", name: Any, **settings: Any) -> Any:
        parser = _parser(run, **settings)
        if not isinstance(name, str):
            return NotImplemented
        run.heap.set(self.commands, name, parser)
        return parser

    def call_error(self, run: "Run", message: Any) -> Any:
        return run.call(run.external("sys.exit"), [2])

    def call_parse_args(self, run: "Run", args: Any = None, namespace: Any = None) -> Any:
        given = _command_line(run) if args is None else args
        words = [] if isinstance(given, CommandLine) else listed(run, given)
        if words is None and isinstance(args, Unknown) and run.is_made_up:
            words = []
        if words is None or not all(isinstance(word, str) for word in words) or namespace is not None:
            return NotImplemented
        values = self._parsed(run, words, complains=args is None and "known" not in run.callee_text())
        return NotImplemented if values is None else Instance(run, None, values)

    def call_parse_known_args(self, run: "Run", args: Any = None, namespace: Any = None) -> Any:
        parsed = self.call_parse_args(run, args, namespace)
        if parsed is NotImplemented:
            return NotImplemented
        return parsed, _command_line(run) if args is None else args

    def _parsed(self, run: "Run", words: list[str], complains: bool) -> dict[str, Any] | None:
        options = [option for option in self.options.values() if isinstance(option, Option)]
        command = next((word for word in words if word in self.commands), None)
        cut = len(words) if command is None else words.index(command)
        own, rest = words[:cut], words[cut + 1 :]
        given = _given(run, options, own, complains) if own else {}
        values = {name: value for name, value in self.defaults.items() if not isinstance(value, Option)}
        for option in options:
            setter = self.defaults.get(option.dest, option)
            if option.dest in given:
                value = option.converted(run, given[option.dest]) if option.action else run.at_run_time([])
            elif option.dest in values and not isinstance(values[option.dest], str):
                continue
            else:
                value = setter.default(run) if isinstance(setter, Option) else option.converted(run, setter)
            values[option.dest] = _from_option(run, value, Origin("option", option.site, option.name))
        if not self.commands:
            return values
        command = command or run.probe.choose(f"command{run.here()}", list(self.commands))
        parser = run.current(self.commands[command])
        inner = parser._parsed(run, rest, complains) if isinstance(parser, Parser) else None
        named = {self.command_dest: command} if isinstance(self.command_dest, str) else {}
        return None if inner is None else values | named | inner

    def parts(self) -> Iterable[Any]:
        return self.commands.values()


def _command_line(run: "Run") -> Any:
    return run.item(run.attribute(run.external("sys"), "argv"), slice(1, None))


def _from_option(run: "Run", value: Any, origin: Origin) -> Any:
    if isinstance(value, list):
        return run.heap.born([first_written(item, origin) for item in value])
    return first_written(value, origin)


def _given(run: "Run", options: list[Option], words: list[str], complains: bool) -> dict[str, Any]:
    """The text that the command line gives for each option, as argparse itself reads it."""
    parser = _RealParser(add_help=False, conflict_handler="resolve", argument_default=argparse.SUPPRESS)
    for option in options:
        settings: dict[str, Any] = {k: v for k, v in option.settings.items() if k in ("nargs", "const") and is_plain(v)}
        if option.action == "argparse.BooleanOptionalAction":
            settings["action"] = argparse.BooleanOptionalAction
        elif option.action in _PLAIN_ACTIONS:
            settings["action"] = option.action
        if option.is_positional:
            settings["nargs"] = {None: "?", "+": "*"}.get(settings.get("nargs"), settings.get("nargs"))
        else:
            settings["dest"] = option.dest
        with contextlib.suppress(TypeError, ValueError):  # the script would fail here too
            parser.add_argument(*option.flags, **settings)
    try:
        parsed, unknown = parser.parse_known_args(words)
        given, problem = vars(parsed), f"this script has no option {unknown[0]}" if unknown else None
        for option in options:
            _check_type(option, given.get(option.dest))
    except _Refused as error:
        given, problem = {}, f"{error}; the script is checked with its defaults"
    if problem and complains:
        run.notes.append(finding_at(run.site().span(), "setup", f"--args: {problem}", severity="note"))
    return given


def _check_type(option: Option, given: Any) -> None:
    convert = {"builtins.int": int, "builtins.float": float}.get(dotted_of(option.settings.get("type")))
    for text in leaves(given):
        try:
            if convert and isinstance(text, str):
                convert(text)
        except ValueError:
            raise _Refused(f"{option.name} takes a number, not {text!r}") from None


@follows("argparse.ArgumentParser")
def _parser(run: "Run", *args: Any, parents: Any = (), **settings: Any) -> Any:
    known = listed(run, parents)
    if known is None or not all(isinstance(parent, Parser) for parent in known):
        return run.at_run_time([parents])
    parser = Parser(run)
    for parent in known:
        parser.options.update(parent.options)
        parser.defaults.update(parent.defaults)
    return parser
