"""scikit-learn's splitting, scaling and toy datasets."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..marks import blank, has_sure_dtype, marks_of
from ..sizes.size import is_whole
from ..values.arrays import Array
from ..values.base import Bystander, Value, is_plain
from ..values.instances import Instance
from ..values.series import Series, all_items
from ..values.unknown import Unknown
from .numpy import array_of, as_array
from .pandas import Table
from .registry import follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

harmless("sklearn")
# Rows, columns, and the dtype of the target.
_TOYS = {
    "load_iris": (150, 4, torch.int64),
    "load_wine": (178, 13, torch.int64),
    "load_digits": (1797, 64, torch.int64),
    "load_breast_cancer": (569, 30, torch.int64),
    "load_diabetes": (442, 10, torch.float64),
    "fetch_california_housing": (20_640, 8, torch.float64),
}
# The usual number of features, and the dtype of the target.
_GENERATED = {
    "make_classification": (20, torch.int64),
    "make_regression": (100, torch.float64),
    "make_blobs": (2, torch.int64),
    "make_moons": (2, torch.int64),
    "make_circles": (2, torch.int64),
}


@follows("sklearn.model_selection.train_test_split")
def _split(run: "Run", first: Any, *others: Any, test_size: Any = None, train_size: Any = None, **options: Any) -> Any:
    total = next(filter(is_whole, map(run.length, (first, *others))), None)
    if total is None or run.probe.sizes or not is_plain([test_size, train_size]):
        counts = [run.number("it is a share of an unknown length", part) for part in ("train", "test")]
    else:
        test_size = 0.25 if test_size is None and train_size is None else test_size
        test = math.ceil(test_size * total) if isinstance(test_size, float) else test_size
        train = math.floor(train_size * total) if isinstance(train_size, float) else train_size
        counts = [total - test if train is None else train, total - train if test is None else test]
    return run.heap.born([_with_rows(run, data, count) for data in (first, *others) for count in counts])


def _with_rows(run: "Run", data: Any, count: Any) -> Any:
    if isinstance(data, Table):
        return data.with_rows(count)
    if isinstance(data, list | tuple | range | Series):
        return run.series(run.join_all(all_items(run, data)), count, may_be_empty=False)
    if isinstance(data, Unknown):
        return data.derived(run, Unknown, data.key + run.here())
    tensor, rows = getattr(data, "tensor", data), run.as_size(count, "length")
    if not isinstance(tensor, Tensor) or not is_whole(rows) or rows < 0:
        return run.at_run_time([])
    part = blank((rows, *tensor.shape[1:]), tensor.dtype, marks_of(tensor))
    return Array(part) if isinstance(data, Array) else part


class Scaler(Bystander):
    title = "a scaler"

    def call_fit(self, run: "Run", *args: Any) -> Any:
        return self

    def call_transform(self, run: "Run", data: Any, *args: Any) -> Any:
        array = as_array(run, data)
        are_whole = isinstance(array, Array) and has_sure_dtype(array.tensor) and not array.tensor.is_floating_point()
        return array.cast("float64") if are_whole else array

    call_fit_transform = call_inverse_transform = call_transform


class LabelEncoder(Scaler):
    title = "a LabelEncoder"

    def call_transform(self, run: "Run", data: Any, *args: Any) -> Any:
        return array_of(run, (run.as_size(run.length(data), "length"),), torch.int64)

    call_fit_transform = call_transform

    def call_inverse_transform(self, run: "Run", data: Any, *args: Any) -> Any:
        return run.harmless("the labels are only known at run time")


@follows(*within("sklearn.preprocessing", "StandardScaler MinMaxScaler RobustScaler MaxAbsScaler Normalizer"))
def _scaler(run: "Run", *args: Any, **options: Any) -> Scaler:
    return Scaler()


@follows("sklearn.preprocessing.LabelEncoder")
def _label_encoder(run: "Run") -> LabelEncoder:
    return LabelEncoder()


@follows("sklearn.datasets.")
def _dataset(run: "Run", dotted: str, n_samples: Any = 100, n_features: Any = None, **options: Any) -> Any:
    name = dotted.rpartition(".")[2]
    if {"as_frame", "n_class", "n_targets", "coef", "return_centers"} & set(options):
        return NotImplemented
    if name in _TOYS:
        n_samples, n_features, dtype = _TOYS[name]
    elif name in _GENERATED and not isinstance(options.get("centers"), list | tuple | Value):
        usual, dtype = _GENERATED[name]
        n_features = usual if n_features is None else n_features
    else:
        return NotImplemented
    data, target = array_of(run, (n_samples, n_features), torch.float64), array_of(run, (n_samples,), dtype)
    if name in _GENERATED or options.get("return_X_y", False) is not False:
        return data, target
    return Instance(run, None, {"data": data, "target": target})
