"""Times rivals in turns, so that a busy machine slows them all alike."""

import platform
import time
from collections.abc import Callable

import torch


def best_seconds(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each rival's fastest round, after one to warm up."""
    times = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, run in rivals.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: min(seconds[1:]) for name, seconds in times.items()}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def print_machine(device="cpu"):
    where = torch.cuda.get_device_name() if device == "cuda" else f"{platform.machine()} CPU"
    print(f"Python {platform.python_version()}, torch {torch.__version__}, {where}\n")
