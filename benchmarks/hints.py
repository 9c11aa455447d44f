"""Takes the hints out of correct programs, lets `annotate` write them again, and tries the result.

Usage: hints.py [-v] [FOLDER ...], where each folder has NAME/fixed.py. By default, those of tests/data.
"""

import ast
import collections
import os
import random
import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy
import torch
import torch._dynamo  # once, for all the forked runs

from shapecontracts.cli import main

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from hinted_run import without_hints

DATA = Path(__file__).parent.parent / "tests/data"
# How to give a program another batch size, where that is not the first size of its random tensors or `batch_size`.
OTHER_BATCH = {
    "fault_cnn": ("BATCH_SIZE = 30", "BATCH_SIZE = 7"),
    "motion_conv1d": ("70", "33"),
    "parcel_series_batch": ("parcels = [", "parcels = [torch.randn(90, 8, 64), "),
    "photo_masker": ("512, 512", "256, 384"),  # it has no batch
    "policy_softmax": ("range(15)", "range(9)"),
    "review_sentiment": ("17", "13"),
    "teacher_checkpoint": ("rand(2,", "rand(3,"),
    "rgba_portrait": ("80, 80", "90, 70"),  # it has no batch
    "supernet_pool": ("default=16", "default=5"),
    "video_descriptor": (".unsqueeze(0)", ".unsqueeze(0).repeat(2, 1, 1, 1, 1)"),
}


def with_other_batch(name, source):
    if name in OTHER_BATCH:
        return source.replace(*OTHER_BATCH[name])
    pattern = r"(batch_size ?= ?)(\d+)" if "batch_size" in source else r"(\brandn?\(|\brandint\(\d+, \d+, \()(\d+)"
    return re.sub(pattern, lambda match: f"{match[1]}{int(match[2]) + 1}", source)


def hints_in(source):
    """For each function, the annotation of each parameter and of the result."""
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    return [[*(parameter.annotation for parameter in node.args.args), node.returns] for node in functions]


def nameless(hints):
    """Each hint's text, with its names numbered in the order in which the function first uses them."""
    numbers = {}

    def renamed(match):
        key = object() if match[0].startswith("_") else match[0]
        return f"n{numbers.setdefault(key, len(numbers))}"

    def in_dims(match):
        return re.sub(r"[^\W\d]\w*", renamed, match[0])

    return [hint and re.sub(r"'[^']*'", in_dims, ast.unparse(hint)) for hint in hints]


def is_equal(original, written, at):
    """The same dtype, numbers and arithmetic, and the same ties within it and to the hints that are before it."""
    if written[at] is None:
        return False
    pairs = [(original[other], written[other]) for other in range(at) if original[other] and written[other]]
    alone = nameless([original[at]]) == nameless([written[at]])
    return alone and all(ties(mine, original[at]) == ties(its, written[at]) for mine, its in pairs)


def ties(one, other):
    first, second = (" ".join(re.findall(r"'([^']*)'", ast.unparse(hint))).split() for hint in (one, other))
    return {
        (at, other_at)
        for at, word in enumerate(first)
        for other_at, other_word in enumerate(second)
        if word[0].isalpha() and word in re.findall(r"\w+", other_word)
    }


def forked(work):
    """Its exit status, and all that it printed."""
    with tempfile.TemporaryFile("w+") as log:
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
            status = 1
            try:
                status = work() or 0
            except BaseException:
                sys.excepthook(*sys.exc_info())
            sys.stdout.flush()
            os._exit(status)
        status = os.waitpid(child, 0)[1]
        log.seek(0)
        return status, log.read()


def numbers_of(program):
    """What it prints, and the sum of each layer's output."""

    def work():
        def show(layer, args, result):
            print(result.detach().double().sum().item() if isinstance(result, torch.Tensor) else "")

        torch.nn.modules.module.register_module_forward_hook(show)
        sys.argv = [str(program)]
        runpy.run_path(str(program), run_name="__main__")

    return forked(work)


def score(case, folder, tally, is_verbose):
    def passes(what, *words):
        status, printed = forked(lambda: main([*words, str(program)]))
        if status or (is_verbose and what == "annotate"):
            print(f"{case.name}: {what}: {printed[printed.find('program.py') :]}")
        return not status

    original, program = (case / "fixed.py").read_text(), folder / "program.py"
    program.write_text(without_hints(original))
    before = numbers_of(program)
    results = {"programs": True, "annotated": passes("annotate", "annotate")}
    annotated = program.read_text()
    results["same numbers"] = not before[0] and numbers_of(program) == before
    results |= {"pass run": passes("run", "run"), "pass check": passes("check", "check", "--no-cache")}
    results["unchanged by a second pass"] = passes("again", "annotate") and program.read_text() == annotated
    program.write_text(with_other_batch(case.name, annotated))
    assert program.read_text() != annotated, f"{case.name} needs a row in OTHER_BATCH"
    results["pass run with another batch"] = passes("another batch", "run")
    tally.update(what for what, holds in results.items() if holds)
    for its_original, written in zip(hints_in(original), hints_in(annotated), strict=True):
        for at, (one, other) in enumerate(zip(its_original, written, strict=True)):
            had_shape = one is not None and "Tensor" in ast.unparse(one)
            is_same = had_shape and is_equal(its_original, written, at)
            tally.update({"original hints": had_shape, "written hints": other is not None, "equal hints": is_same})
            if is_verbose and (had_shape or other):
                print(" ", "==" if is_same else "!=", one and ast.unparse(one), " ", other and ast.unparse(other))


if __name__ == "__main__":
    torch.set_num_threads(1)
    folders = [Path(word) for word in sys.argv[1:] if word != "-v"] or [DATA / "bugs", DATA / "scripts"]
    for cases in folders:
        tally = collections.Counter()
        for case in sorted(path.parent for path in cases.rglob("fixed.py")):
            with tempfile.TemporaryDirectory() as folder:
                score(case, Path(folder), tally, "-v" in sys.argv)
        print(f"{cases.name}: {', '.join(f'{number} {what}' for what, number in tally.items())}")
