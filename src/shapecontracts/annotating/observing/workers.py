"""Brings back the calls that forked processes saw, such as a dataset's in a DataLoader's workers."""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ..rows import FunctionId, Row

_MOST_BYTES = 2**24  # each epoch's new workers send their first calls again


class Spool:
    def __init__(self) -> None:
        self._parent = os.getpid()
        self._path: Path | None = None

    @contextlib.contextmanager
    def collecting(self, add: Callable[[FunctionId, Row], None]) -> Iterator[None]:
        with tempfile.TemporaryDirectory(prefix="shapecontracts-", ignore_cleanup_errors=True) as folder:
            self._path = Path(folder, "calls")
            self._path.touch()
            try:
                yield
            finally:
                # A worker may have been ended in the middle of a record.
                with self._path.open("rb") as stream, contextlib.suppress(EOFError, pickle.UnpicklingError):
                    while True:
                        add(*pickle.load(stream))

    def send(self, function: FunctionId, row: Row) -> None:
        if os.getpid() == self._parent or self._path is None:
            return
        with contextlib.suppress(OSError), self._path.open("ab", buffering=0) as stream:  # the run may be over
            if stream.tell() < _MOST_BYTES:
                stream.write(pickle.dumps((function, row)))
