"""`shapecontracts server`"""

import argparse
import gc
import importlib.util
import os
import sys

from ..static import installed
from . import UsageError
from .terminal import own_stdout

_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000  # the server collects between its checks


def main(options: argparse.Namespace) -> int:
    installed.keep_apart_from(os.getcwd())
    if importlib.util.find_spec("pygls") is None:
        raise UsageError('it needs pygls, which comes with the extra "server": pip install pygls')
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    protocol = own_stdout()
    from ..server.features import serve  # only now that no file of the project can stand in for a library

    serve(protocol)
    sys.stderr.flush()
    os._exit(0)  # a check may be under way, and torch can abort if Python ends its thread
