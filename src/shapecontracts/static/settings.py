"""`[tool.shapecontracts]`. No torch here."""

import tomllib
from pathlib import Path

from ..findings.parsing import parse_quietly
from .source import UNREADABLE, decoded

_PACKAGE = Path(__file__).parent.parent


class SettingsError(Exception):
    """`[tool.shapecontracts]` can't be used."""


def stub_folders(start: str) -> list[str]:
    """The user's folders from the nearest pyproject.toml, then ours."""
    ours = next(folder for folder in (_PACKAGE / "stubs", _PACKAGE.parent.parent / "stubs") if folder.is_dir())
    here = Path(start).absolute()
    file = next(filter(Path.is_file, (folder / "pyproject.toml" for folder in (here, *here.parents))), None)
    folders = [] if file is None else [file.parent / folder for folder in _stubs_named_in(file)]
    for folder in folders:
        if not folder.is_dir():
            raise SettingsError(f"{file}: the stubs folder {folder.name!r} does not exist")
        for stub in sorted(folder.rglob("*.pyi")):
            try:
                parse_quietly(decoded(stub.read_bytes()), str(stub))
            except UNREADABLE as error:
                raise SettingsError(f"the stub {stub} cannot be read: {error}") from None
    return [*map(str, folders), str(ours)]


def _stubs_named_in(file: Path) -> list[str]:
    try:
        tools = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise SettingsError(f"{file} cannot be read: {error}") from None
    if not isinstance(tools, dict):
        raise SettingsError(f"{file}: `tool` must be a table, as in [tool.shapecontracts]")
    settings = tools.get("shapecontracts", {})
    folders = settings.get("stubs", []) if isinstance(settings, dict) and set(settings) <= {"stubs"} else None
    if not isinstance(folders, list) or not all(isinstance(folder, str) for folder in folders):
        raise SettingsError(f'{file}: [tool.shapecontracts] has one setting, a list of folders: stubs = ["shapes"]')
    return folders
