"""Writes edited files: all of them or none."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..findings.finding import short_path
from ..findings.frames import Owner, owner_of
from .content import NotApplicable


def obstacle(path: str, as_read: bytes | None) -> str | None:
    """Why the file must not be written."""
    name, file = short_path(path), Path(path).resolve()
    if owner_of(str(file)) is not Owner.USER:
        return f"{name} belongs to an installed package"
    if not file.is_file() or file.read_bytes() != as_read:
        return f"{name} has changed since it was read"
    if not file.stat().st_mode & stat.S_IWUSR or not os.access(file, os.W_OK):
        return f"{name} is read-only"
    return None


def save(contents: Mapping[str, bytes], as_read: Mapping[str, bytes | None]) -> None:
    """Each file is written beside itself first, so that a full disk leaves them all as they were."""
    with contextlib.ExitStack() as cleanup:
        staged = {}
        for path, content in contents.items():
            try:
                if reason := obstacle(path, as_read[path]):
                    raise NotApplicable(reason)
                file = Path(path).resolve()
                handle, staged[file] = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
                cleanup.callback(Path(staged[file]).unlink, missing_ok=True)
                with open(handle, "wb") as stream:
                    stream.write(content)
                _copy_owner(file, staged[file])
                shutil.copymode(file, staged[file])
            except OSError as error:
                raise NotApplicable(f"{short_path(path)} cannot be written: {error.strerror}") from None
        for file, temporary in staged.items():
            os.replace(temporary, file)


def _copy_owner(file: Path, twin: str) -> None:
    """It only takes effect for root, as in a container."""
    with contextlib.suppress(AttributeError, PermissionError):
        os.chown(twin, file.stat().st_uid, file.stat().st_gid)
