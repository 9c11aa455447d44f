"""A cell of a notebook file has a path of its own, `train.ipynb:cell 3`, and its lines count from 1."""

NOTEBOOK = ".ipynb"
_JOINT = ":cell "


def is_notebook(path: str) -> bool:
    return path.endswith(NOTEBOOK)


def cell_path(file: str, number: int) -> str:
    """Cells count from 1, Markdown and all."""
    return f"{file}{_JOINT}{number}"


def file_and_cell(path: str) -> tuple[str, int | None]:
    file, _, number = path.rpartition(_JOINT)
    return (file, int(number)) if is_notebook(file) and number.isdecimal() else (path, None)


def file_of(path: str) -> str:
    return file_and_cell(path)[0]
