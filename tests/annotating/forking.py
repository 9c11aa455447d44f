"""Runs commands, each in a fork of this process: one JSON request on each line in, and its exit status out.

A command takes over `__main__` and installs an audit hook, so it needs a process. A new one would import torch again,
and a fork of pytest's would inherit what earlier tests did: with autograd's threads started, it can't run `backward`.
"""

import importlib
import json
import os
import signal
import sys

import torch

from shapecontracts.cli import main


def run(words, folder, environment, streams):
    status = 70
    try:
        for number, path in enumerate(streams):
            os.dup2(os.open(path, os.O_RDWR), number)
        os.environ.update(environment)
        os.chdir(folder)
        torch.manual_seed(0)
        status = main(words)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    for name in ("torch._dynamo", "shapecontracts.cli.annotate", "shapecontracts.static.checker"):
        importlib.import_module(name)
    for request in sys.stdin:
        if (child := os.fork()) == 0:
            run(**json.loads(request))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
