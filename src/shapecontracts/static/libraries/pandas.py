"""What is evident of pandas' tables: how many rows and columns they have, and sometimes their dtypes."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ..marks import has_sure_dtype
from ..sizes.size import is_whole
from ..values.arrays import Array, numpy_dtype, stacked
from ..values.base import MORE, Handler, Value, is_plain
from ..values.series import listed
from ..values.unknown import Integer, Unknown, is_number
from .numpy import array_of
from .registry import follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless("pandas")
Columns = dict[Any, torch.dtype | None]  # None for a dtype that is unknown, or no number's
_ANY_COLUMN = "<any>"  # the one key where the columns' names are unknown, and they all have one dtype
_KEEP_THE_SHAPE = frozenset("copy fillna round clip abs sort_values sort_index interpolate ffill bfill".split())
_PICK_ROWS = frozenset("sample head tail query drop_duplicates".split())
_ONLY_READ = frozenset("describe info to_csv mean std min max sum nunique unique value_counts isna isnull plot".split())


@dataclass(eq=False)
class Table(Value):
    """`columns` is None if their names are unknown, and `width` then tells how many they are. A Series has no width."""

    rows: Any
    columns: Columns | None
    width: Any
    is_as_read: bool = False  # its dtypes are those that pandas has picked for a text file

    title = "a table"
    is_mutable = True

    @property
    def dtype(self) -> torch.dtype | None:
        dtypes = set((self.columns or {}).values())
        if dtypes == {torch.int64, torch.float64}:
            return torch.float64
        return dtypes.pop() if len(dtypes) == 1 else None

    def with_columns(self, columns: Columns) -> "Table":
        return dataclasses.replace(self, columns=columns, width=len(columns))

    def with_rows(self, rows: Any) -> "Table":
        return dataclasses.replace(self, rows=rows)

    def get_shape(self, run: "Run") -> Any:
        return (self.rows,) if self.width is None else (self.rows, self.width)

    def get_values(self, run: "Run") -> Any:
        if self.width is None and self.dtype is None:  # it may hold strings or lists
            return run.harmless("the values of a column are only known at run time")
        shape = (run.as_size(self.rows, "length"), *self.get_shape(run)[1:])
        if self.is_as_read:  # which never gives float32
            return array_of(run, shape, run.probe.choose(f"dtype{run.here()}", (torch.float64, torch.int64)))
        return array_of(run, shape, self.dtype)

    def as_array(self, run: "Run") -> Any:
        return getattr(self.get_values(run), "tensor", None)

    def call_to_numpy(self, run: "Run", dtype: Any = None, **options: Any) -> Any:
        return (self if dtype is None else self.call_astype(run, dtype)).get_values(run)

    def call_astype(self, run: "Run", dtype: Any) -> Any:
        columns: Columns = dict.fromkeys(self.columns or [_ANY_COLUMN], numpy_dtype(dtype))
        return Table(self.rows, columns, self.width)

    @property
    def names(self) -> list[Any] | None:
        return None if self.columns is None or _ANY_COLUMN in self.columns else list(self.columns)

    def length(self, run: "Run") -> Any:
        return self.rows

    def truth(self, run: "Run") -> Any:
        return run.at_run_time([])

    def item(self, run: "Run", index: Any) -> Any:
        if isinstance(index, Table | Array | slice):
            return self.with_rows(_count(run, self.rows, index))
        if self.width is None or isinstance(index, Unknown):
            return _unknown_item(run)
        if isinstance(index, str) or is_whole(index):
            return Table(self.rows, {index: self._dtype_of(index)}, None)
        names = listed(run, index)
        if names is None or not is_plain(names):
            return Table(self.rows, None, _unknown_count(run, "columns"))
        return self.with_columns({name: self._dtype_of(name) for name in names})

    def _dtype_of(self, name: Any) -> torch.dtype | None:
        columns = self.columns or {}
        return columns.get(name, columns.get(_ANY_COLUMN))

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if self.names is None or self.columns is None or not (isinstance(index, str) or is_whole(index)):
            changed = Table(self.rows, None, None if self.width is None else _unknown_count(run, "columns"))
        else:
            columns = self.columns | {index: _dtype(run, value)}
            changed = Table(self.rows, columns, len(columns))
        run.heap.replace(self, changed)

    def call_drop(
        self, run: "Run", labels: Any = None, axis: Any = 0, columns: Any = None, inplace: Any = False, **_: Any
    ) -> Any:
        if columns is not None:
            result = self._without_columns(run, columns)
        elif not is_plain(axis):
            return NotImplemented
        elif axis in (1, "columns"):
            result = self._without_columns(run, labels)
        else:
            result = self.with_rows(_unknown_count(run, "rows"))
        return result if inplace is False else NotImplemented

    def _without_columns(self, run: "Run", dropped: Any) -> "Table":
        names = [dropped] if isinstance(dropped, str | int) else listed(run, dropped)
        if names is None or not is_plain(names):
            return Table(self.rows, None, _unknown_count(run, "columns"))
        if self.names is None or self.columns is None:
            return dataclasses.replace(self, width=run.operate("sub", [self.width, len(names)]))
        return self.with_columns({name: dtype for name, dtype in self.columns.items() if name not in names})

    def call_pop(self, run: "Run", name: Any) -> Any:
        rest = self.call_drop(run, columns=name)
        column = self.item(run, name)
        run.heap.replace(self, rest)
        return column

    def call_dropna(self, run: "Run", **options: Any) -> Any:
        return NotImplemented if {"axis", "inplace"} & set(options) else self.with_rows(_unknown_count(run, "rows"))

    def call_reset_index(self, run: "Run", drop: Any = False) -> Any:
        return self.with_rows(self.rows) if drop is True else run.harmless("the index becomes a column")

    def get_iloc(self, run: "Run") -> Any:
        return _ByPosition(self)

    def other_attribute(self, run: "Run", name: str) -> Any:
        def method(run: "Run", *args: Any, **kwargs: Any) -> Any:
            if {"inplace", "axis"} & set(kwargs):
                return NotImplemented
            return self.with_rows(self.rows if name in _KEEP_THE_SHAPE else _unknown_count(run, "rows"))

        if name in _KEEP_THE_SHAPE or name in _PICK_ROWS:
            return Handler(method, self)
        if name in (self.names or ()):
            return self.item(run, name)
        unknown = super().other_attribute(run, name)
        unknown.is_harmless, unknown.aliases = name in _ONLY_READ, (self,)
        return unknown

    def operate(self, run: "Run", name: str, operands: list[Any]) -> Any:
        tables = [operand for operand in operands if isinstance(operand, Table)]
        if not all(isinstance(operand, Table | int | float) for operand in operands):
            return NotImplemented
        if any(table.width is not None for table in tables):
            return Table(self.rows, None, self.width) if len(tables) == 1 else NotImplemented
        samples = [array_of(run, 1, part.dtype) if isinstance(part, Table) else part for part in operands]
        return Table(self.rows, {"": _dtype(run, run.operate(name, samples))}, None)


@dataclass(eq=False)
class _ByPosition(Value):
    """`table.iloc`"""

    table: Table

    title = "a table"

    def item(self, run: "Run", index: Any) -> Any:
        pair: Any = index if isinstance(index, tuple) and len(index) == 2 else (index, slice(None))
        rows, columns = pair
        table, is_one_row = self._columns_at(run, columns), is_number(rows)
        if not isinstance(table, Table) or (isinstance(rows, Unknown) and not is_one_row):
            return _unknown_item(run)
        if not is_one_row:
            return table.with_rows(_count(run, table.rows, rows))
        if table.width is None:
            return _unknown_item(run)
        return Table(table.width, {"": table.dtype}, None)

    def _columns_at(self, run: "Run", positions: Any) -> Any:
        table = self.table
        if table.width is None:
            return table
        if table.names is None or not (is_whole(positions) or is_plain(positions)):
            width = None if is_whole(positions) else _count(run, table.width, positions)
            return Table(table.rows, table.columns if table.names is None else None, width, table.is_as_read)
        if isinstance(positions, list):
            return table.item(run, [run.item(table.names, at) for at in positions])
        return table.item(run, run.item(table.names, positions))

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        run.heap.replace(self.table, Table(self.table.rows, None, self.table.width))


def _unknown_item(run: "Run") -> Any:
    return run.harmless("an item of a table is only known at run time")


def _unknown_count(run: "Run", what: str) -> Any:
    return run.unknown(f"a table's {what} are only known at run time", Integer, what)


def _count(run: "Run", total: Any, index: Any) -> Any:
    """How many of `total` rows or columns an index picks."""
    total = run.current(total)
    if isinstance(index, list) and not any(isinstance(item, bool) for item in index):
        return len(index)
    if not isinstance(index, slice) or not is_plain(index):
        return _unknown_count(run, "rows")
    if is_whole(total):
        return run.length(run.item(range(total), index))
    start, stop = index.start or 0, index.stop or 0
    if index.step is None and start >= 0 >= stop:
        return run.operate("sub", [total, start - stop])
    return stop - start if index.step is None and 0 <= start < stop else _unknown_count(run, "rows")


def _dtype(run: "Run", values: Any) -> torch.dtype | None:
    if isinstance(values, Table):
        return values.dtype
    tensor = stacked(run, values, torch.float64)
    return tensor.dtype if tensor is not None and tensor.dim() < 2 and has_sure_dtype(tensor) else None


@follows("pandas.DataFrame")
def _data_frame(run: "Run", data: Any, index: Any = None, columns: Any = None) -> Any:
    if isinstance(data, dict) and columns is None and data:
        sized = [value for value in data.values() if not isinstance(value, int | float | str)]
        rows = run.length(sized[0]) if sized else _unknown_count(run, "rows")
        return Table(rows, {name: _dtype(run, value) for name, value in data.items()}, len(data))
    if not isinstance(data, Array) or data.tensor.dim() != 2:
        return NotImplemented
    rows, width = data.tensor.shape
    names, dtype = listed(run, range(width) if columns is None else columns), _dtype(run, data.item(run, 0))
    if names is None or not is_plain(names) or len(names) != width or run.probe.sizes:
        return Table(rows, {_ANY_COLUMN: dtype}, width)
    return Table(rows, dict.fromkeys(names, dtype), width)


@follows("pandas.Series")
def _series(run: "Run", data: Any, **options: Any) -> Any:
    return Table(run.length(data), {"": None if "dtype" in options else _dtype(run, data)}, None)


@follows("pandas.read_parquet", "pandas.read_excel", takes_hidden=True)
def _read(run: "Run", *args: Any, **options: Any) -> Table:
    return Table(_unknown_count(run, "rows"), None, _unknown_count(run, "columns"))


@follows("pandas.read_csv", "pandas.read_table", takes_hidden=True)
def _read_text(run: "Run", *args: Any, **options: Any) -> Any:
    if {"chunksize", "iterator"} & set(options):
        return NotImplemented
    return dataclasses.replace(_read(run), is_as_read=not {"dtype", "converters", MORE} & set(options))
