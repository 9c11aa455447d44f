"""Finds, in the source that a failure has passed through, the calls that made things which nobody saw being made."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType

from ..findings.frames import Owner, Stack, owner_of
from ..findings.sites import RunningSite, Site
from ..findings.source import definition_of, tree_of, trees_in_sight
from .variables import calls_of


def users_calls(stack: Stack) -> Stack:
    return [call for call in stack if owner_of(call.frame.f_code.co_filename) is Owner.USER]


def users_site(stack: Stack) -> Site | None:
    calls = users_calls(stack)
    return RunningSite(*calls[-1]) if calls else None


def calls_named(name: str, stack: Stack, classes: Iterable[type] = ()) -> list[Site]:
    """In the files of the user's frames, and in those that define these classes; else in the last cell that has any."""
    codes = [call.frame.f_code for call in users_calls(stack)]
    codes += [code for cls in classes for code in _codes_of_methods(cls)]
    paths = dict.fromkeys(code.co_filename for code in codes if owner_of(code.co_filename) is Owner.USER)
    found = [Site(path, call) for path in paths if (tree := tree_of(path)) for call in calls_of(tree, name)]
    for path, tree in trees_in_sight(codes[0].co_filename) if codes and not found else ():
        if calls := calls_of(tree, name):
            return [Site(path, call) for call in calls]
    return found


def _codes_of_methods(cls: type) -> list[CodeType]:
    return [member.__code__ for member in vars(cls).values() if inspect.isfunction(member)]


def only(sites: list[Site]) -> Site | None:
    return sites[0] if len(sites) == 1 else None


def image_opened(stack: Stack, dataset: object = None) -> Site | None:
    """The one `Image.open(...)` of the dataset's class, or else of the innermost function that has any."""
    running = ([call.frame.f_code] for call in reversed(users_calls(stack)))
    for codes in (_codes_of_methods(type(dataset)), *running):
        scopes = [(code.co_filename, definition_of(code) or tree_of(code.co_filename)) for code in codes]
        if found := [Site(path, call) for path, scope in scopes if scope for call in _opens(scope)]:
            return only([site for site in found if owner_of(site.path) is Owner.USER])
    return None


def _opens(scope: ast.AST) -> Iterator[ast.Call]:
    converted = {getattr(call.func, "value", None) for call in calls_of(scope, "convert")}
    for call in calls_of(scope, "open"):
        if ast.unparse(call.func).endswith("Image.open") and call not in converted:
            yield call
