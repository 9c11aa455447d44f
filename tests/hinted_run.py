"""Runs programs, and compares each tensor that they assign with the hint of `check --shapes`. Prints JSON.

Usage: hinted_run.py FOLDER ... Each has a fixed.py, whose hints are taken out, or a train.py with its project.
"""

import ast
import contextlib
import importlib.machinery
import io
import json
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import types
from pathlib import Path

import torch
import torch._dynamo  # once, for all the forked runs

from shapecontracts.cli import main as shapecontracts

NOTE = "__note_assignment__"


def without_hints(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if not isinstance(node, ast.AnnAssign) and getattr(node, field, None):
                setattr(node, field, None)
    is_for_hints = re.compile(r"from jaxtyping import .*|from torch import Tensor").fullmatch
    tree.body = [node for node in tree.body if not is_for_hints(ast.unparse(node))]
    return ast.unparse(tree).replace("import Tensor, ", "import ") + "\n"


def hints_in(folder):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        shapecontracts(["check", "--shapes", "--format", "json", "--no-cache", str(folder)])
    entries = json.loads(output.getvalue())["shapes"]
    return {(os.path.abspath(entry["path"]), entry["line"], entry["column"]): entry for entry in entries}


class Noting(ast.NodeTransformer):
    """Hands each assigned name to NOTE, with a dict that lasts for the call of its function."""

    def __init__(self, path):
        self.path, self.lines, self.functions = path, Path(path).read_text().split("\n"), [None]

    def visit_FunctionDef(self, node):
        self.functions.append(node)
        self.generic_visit(node)
        self.functions.pop()
        node.body.insert(int(ast.get_docstring(node) is not None), ast.parse("__sizes__ = {}").body[0])
        return node

    def visit_ClassDef(self, node):
        self.functions.append(None)
        self.generic_visit(node)
        self.functions.pop()
        return node

    def visit_Assign(self, node):
        targets = getattr(node, "targets", None) or [node.target]
        return [node, *(note for target in targets if node.value for note in self.notes(target))]

    visit_AugAssign = visit_AnnAssign = visit_Assign

    def visit_For(self, node):
        self.generic_visit(node)
        node.body[:0] = self.notes(node.target)
        return node

    def notes(self, target):
        if isinstance(target, ast.Tuple | ast.List):
            return [note for part in target.elts for note in self.notes(part)]
        if not isinstance(target, ast.Name | ast.Attribute) or ast.unparse(target) == "_":
            return []
        function = self.functions[-1]
        is_forward = function is not None and function.name == "forward"
        # Each round of a training loop has a batch of its own.
        has_loops = function is None or any(isinstance(node, ast.For | ast.While) for node in ast.walk(function))
        sizes = "__sizes__" if is_forward or not has_loops else "{}"
        column = len(self.lines[target.lineno - 1].encode()[: target.col_offset].decode())
        place = self.path, target.lineno, column
        return ast.parse(f"{NOTE}({place!r}, {is_forward}, {sizes}, {ast.unparse(target)})").body


def contradiction(entry, tensor, sizes):
    """`sizes` has what each name has stood for so far."""
    axes, shape = entry["axes"], list(tensor.shape)
    if axes[:1] and axes[0]["name"] == "..." and len(shape) >= len(axes) - 1:
        axes, shape = axes[1:], shape[len(shape) - len(axes) + 1 :]
    if len(axes) != len(shape) or entry["dtype"] not in (None, str(tensor.dtype).removeprefix("torch.")):
        return f"it is {tuple(tensor.shape)} {tensor.dtype}"
    for axis, size in zip(axes, shape, strict=True):
        name = axis["name"]
        if axis["size"] not in (None, size):
            return f"it is {tuple(tensor.shape)}"
        if name and sizes.setdefault(name, size) != size:
            return f"{name} is both {sizes[name]} and {size}"
    for formula in (axis["name"] for axis in axes if axis["name"] and not axis["name"].isidentifier()):
        if all(word in sizes for word in re.findall(r"[^\W\d]\w*", formula)):
            if eval(formula, {}, sizes) != sizes[formula]:
                return f"{formula} is {sizes[formula]}, with {sizes}"
    return None


def run(script):
    hints, folder = hints_in("."), os.getcwd()
    in_forward, contradicted = {}, {}

    def note(place, is_forward, sizes, value):
        if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
            return
        entry = hints.get(place, {"shape": None})
        where = f"{os.path.relpath(place[0])}:{place[1]}:{place[2]}"
        if is_forward:
            in_forward[where] = entry["shape"]
        if entry["shape"] and (why := contradiction(entry, value, sizes)):
            contradicted.setdefault(where, f"{entry['name']}: {entry['shape']}, but {why}")

    def compiled(path):
        tree = Noting(path).visit(ast.parse(Path(path).read_bytes()))
        return compile(ast.fix_missing_locations(tree), path, "exec")

    usual = importlib.machinery.SourceFileLoader.get_code

    def get_code(loader, name):
        return compiled(loader.path) if loader.path.startswith(folder + os.sep) else usual(loader, name)

    importlib.machinery.SourceFileLoader.get_code = get_code
    setattr(sys.modules["builtins"], NOTE, note)
    sys.argv, sys.path[0] = [script], folder
    program = sys.modules["__main__"] = types.ModuleType("__main__")
    program.__file__ = os.path.abspath(script)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with contextlib.suppress(SystemExit):
        exec(compiled(program.__file__), vars(program))
    short = {where: shape for where, shape in in_forward.items() if not shape or {"_", "..."} & set(shape.split())}
    return {"assignments": len(in_forward), "not_full": short, "contradicted": contradicted}


def tally(program):
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy), open(os.devnull, "w") as nowhere:
        if (program / "fixed.py").exists():
            Path("train.py").write_text(without_hints((program / "fixed.py").read_text()))
        else:
            shutil.copytree(program, copy, dirs_exist_ok=True)
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            return run("train.py")


def tallies(programs):
    """Each in a process of its own, as a run takes over `__main__` and the import system."""
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        answers = pool.map(tally, [program.absolute() for program in programs], chunksize=1)
    return {program.name: answer for program, answer in zip(programs, answers, strict=True)}


if __name__ == "__main__":
    print(json.dumps(tallies(list(map(Path, sys.argv[1:])))))
