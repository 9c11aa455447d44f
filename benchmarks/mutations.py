"""Plants a shape bug in each of 30 functions that `check` follows fully, and counts those that it catches.

Usage: mutations.py FOLDER..., where each folder holds a package's source. No file is changed.
"""

import ast
import random
import sys
from pathlib import Path

from timing import print_table

from shapecontracts.static.workspace import Workspace

AXES = {"transpose", "unsqueeze", "squeeze", "sum", "mean", "permute", "cat", "stack", "flatten", "norm"}
SIZES = {"view", "reshape", "expand", "repeat", "zeros", "ones", "eye"}


def whole_number(node):
    try:
        return value if type(value := ast.literal_eval(node)) is int else None
    except (ValueError, TypeError):
        return None


def mutations(function):
    """Each literal size or axis in the body, with another number for it."""
    for node in (node for statement in function.body for node in ast.walk(statement)):
        name = getattr(getattr(node, "func", None), "attr", None)
        for part in node.args if name in AXES | SIZES else ():
            if (value := whole_number(part)) is not None and (name in AXES or value > 0):
                yield part, value - 1 if value < 0 else value + 1
        for keyword in node.keywords if name in AXES else ():
            if keyword.arg in ("dim", "axis") and (value := whole_number(keyword.value)) is not None:
                yield keyword.value, value - 1 if value < 0 else value + 1


def findings_of(path, text=None):
    workspace = Workspace()
    workspace.set_text(str(path), text)
    return workspace.check(str(path))


def candidates(path):
    functions = {
        node.lineno: node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.FunctionDef)
    }
    if "jaxtyping" in path.read_text() and any(any(mutations(function)) for function in functions.values()):
        report = findings_of(path)
        for item in report.coverage:
            if (
                item.is_annotated
                and item.extent == "fully"
                and (options := list(mutations(functions[item.place.line])))
            ):
                yield path, item.name, options, {finding.line for finding in report.findings}


def main():
    rng = random.Random(0)
    paths = [path.absolute() for folder in sys.argv[1:] for path in sorted(Path(folder).rglob("*.py"))]
    found = [candidate for path in paths for candidate in candidates(path)]
    rows = []
    for path, name, options, before in rng.sample(found, min(30, len(found))):
        (node, value), lines = rng.choice(options), path.read_bytes().split(b"\n")
        line = lines[node.lineno - 1]
        line = lines[node.lineno - 1] = line[: node.col_offset] + str(value).encode() + line[node.end_col_offset :]
        is_caught = bool({finding.line for finding in findings_of(path, b"\n".join(lines)).findings} - before)
        rows.append((name, f"`{line.decode().strip()[:90]}`", "caught" if is_caught else "missed"))
    print_table(["Function", "Changed line", "Result"], rows)
    print(f"caught {sum(row[2] == 'caught' for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()
