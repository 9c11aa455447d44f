"""Times the language server beside Pyrefly's, over the protocol. Usage: editor.py NANOGPT_CHECKOUT [EDITS]

Pyrefly is timed if it is on the PATH. The memory is read from /proc, so that part needs Linux.
"""

import ast
import functools
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from timing import print_machine, print_table

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from editing import CAPABILITIES, EVERYTHING, OUR_SERVER, Editor

PYREFLY = shutil.which("pyrefly")
STARTS, EDITS_TIMED = 5, 30
# In the attention's `forward`, so that all of the model has to be followed again.
LINE = "        q, k, v  = self.c_attn(x).split(self.n_embd, dim=2)\n"


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Rival:
    """A server with model.py open."""

    def __init__(self, command, model):
        start = time.perf_counter()
        self.editor = Editor(model.parent, command, CAPABILITIES, stderr=subprocess.DEVNULL)
        self.uri, self.added = self.editor.open(model), ""
        self.hints()
        self.first_hints = time.perf_counter() - start

    def hints(self):
        return self.editor.ask("textDocument/inlayHint", {"textDocument": {"uri": self.uri}, "range": EVERYTHING})

    def edit(self, number):
        """The seconds until the edit's mistake is reported, and until the hints have come too."""
        # One mistake for each server. Ours leaves the shapes as they are, so that the whole model is still followed.
        old, self.added = self.added, f'        a{number}: Float[Tensor, "{number}( b"] = 0; undefined{number}\n'
        start = time.perf_counter()
        self.editor.replace(self.uri, LINE + old, LINE + self.added)
        news = re.compile(rf"undefined{number}\b|\b{number}\( b").search
        self.editor.wait_for(lambda: any(news(own["message"]) for own in self.editor.diagnostics.get(self.uri, [])))
        reported = time.perf_counter() - start
        self.hints()
        return reported, time.perf_counter() - start

    def megabytes(self):
        status = Path(f"/proc/{self.editor.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024


def full_shapes(rival, model):
    """Of the names that `forward` methods assign and that hold tensors."""
    forwards = [node for node in ast.walk(ast.parse(model.read_text())) if getattr(node, "name", "") == "forward"]
    names = [
        node for forward in forwards for node in ast.walk(forward) if isinstance(getattr(node, "ctx", 0), ast.Store)
    ]
    places = {(name.lineno - 1, name.end_col_offset) for name in names}
    hints = [hint for hint in rival.hints() if (hint["position"]["line"], hint["position"]["character"]) in places]
    return sum(not {"_", "..."} & set(hint["label"].split()) for hint in hints)


def main(model, edits):
    print_machine()
    commands = {"shapecontracts": OUR_SERVER} | ({"Pyrefly": [PYREFLY, "lsp"]} if PYREFLY else {})
    imports, starts = [], {name: [] for name in commands}
    for _ in range(STARTS):
        imports.append(seconds(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True)))
        for name, command in commands.items():
            rival = Rival(command, model)
            with rival.editor:
                starts[name].append(rival.first_hints)
    rows = [[name, f"{min(own):.2f}", f"{min(own) / min(imports):.2f}x"] for name, own in starts.items()]
    print_table(
        ["First hints", "Seconds", "Against `import torch`"], [["`import torch`", f"{min(imports):.2f}", ""], *rows]
    )

    rivals = {name: Rival(command, model) for name, command in commands.items()}
    ours = rivals["shapecontracts"]
    print(f"Full shapes in `forward`: {full_shapes(ours, model)}\n")
    rounds = {name: [] for name in rivals}
    for rival in rivals.values():
        rival.editor.replace(
            rival.uri, "import math\n", "import math\nfrom jaxtyping import Float\nfrom torch import Tensor\n"
        )
    for number in range(EDITS_TIMED):
        for name, rival in rivals.items():
            time.sleep(0.3)  # for what a server does once it has answered
            check = rival.edit(number)
            time.sleep(0.1)
            rounds[name].append((*check, seconds(functools.partial(rival.editor.hover, rival.uri, "k = k.view"))))
    medians = {name: [statistics.median(column) for column in zip(*own, strict=True)] for name, own in rounds.items()}
    rows = [[name, *(f"{median * 1000:.1f}" for median in own)] for name, own in medians.items()]
    if PYREFLY:
        rows.append(["Ratio", *(f"{own / theirs:.1f}x" for own, theirs in zip(*medians.values(), strict=True))])
    print_table(["Median, in ms", "From an edit to its diagnostic", "To its hints", "Hover"], rows)

    rows = []
    for number in range(1, edits + 1):
        ours.edit(EDITS_TIMED + number)
        ours.editor.messages.clear()
        if number == 1 or number % (edits // 4) == 0:
            rows.append([number, ours.megabytes()])
    print_table(["Edits", "Memory, MB"], rows)
    for rival in rivals.values():
        rival.editor.process.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute() / "model.py", int(sys.argv[2]) if sys.argv[2:] else 1000)
