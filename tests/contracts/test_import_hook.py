import importlib
import sys

import pytest
from helpers import refused, write, z

import shapecontracts as sc

MODELS = '''
"""Doc."""
from __future__ import annotations
import dataclasses, functools
from typing import TYPE_CHECKING
from jaxtyping import Float
from torch import Tensor
import shapecontracts as sc
if TYPE_CHECKING:
    from argparse import Namespace

def scale(x: Float[Tensor, "2"], k: int = 1): return x
def unshaped(k: int, options: Namespace = None): return k
def plain(k: int): return k
@functools.lru_cache
def cached(x: Row): return x
Row = Float[Tensor, "2"]

@dataclasses.dataclass
class Batch:
    x: Row
    @property
    def first(self) -> Float[Tensor, "1"]: return self.x

class Own:
    width = 2
    @sc.contract(sizes="self")
    def f(self, x: Float[Tensor, "width+1"]): return x

@dataclasses.dataclass
class Split:
    x: Float[Tensor, "n"]
    y: Float[Tensor, "n"]

def compare(train: Split, test: Split): return len(train.x) - len(test.x)

def outer():
    def inner(x: Row): return x
    return inner
'''


@pytest.fixture
def package(tmp_path, monkeypatch):
    for name in ("hooked", "hooked_not"):
        write(tmp_path / name / "__init__.py", "")
        write(tmp_path / name / "models.py", MODELS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield tmp_path / "hooked"
    for name in [name for name in sys.modules if name.startswith("hooked")]:
        del sys.modules[name]


def test_functions_with_a_shape_hint_get_a_contract(package):
    with sc.install_import_hook("hooked"):
        models, other = importlib.import_module("hooked.models"), importlib.import_module("hooked_not.models")
    assert (models.__doc__, models.plain("k"), other.scale(z(3)).shape) == ("Doc.", "k", (3,))
    assert models.Own().f(z(3)).shape == (3,)
    for wrong in (models.scale, models.cached, models.Batch, models.outer()):
        wrong(z(2))
        refused(wrong, z(3))
    assert refused(models.scale, z(2), "k").notes[0].line == 11
    refused(lambda: models.Batch(z(2)).first)


def test_each_record_has_names_of_its_own(package):
    with sc.install_import_hook("hooked"):
        models = importlib.import_module("hooked.models")
    train, test = models.Split(z(5), z(5)), models.Split(z(2), z(2))
    assert models.compare(train, test) == 3
    test.y = z(3)
    assert "test.y is 3" in refused(models.compare, train, test).message


def test_such_a_record_stays_on_the_fast_path(package, monkeypatch):
    with sc.install_import_hook("hooked"):
        models = importlib.import_module("hooked.models")
    train, test = models.Split(z(5), z(5)), models.Split(z(2), z(2))
    models.compare(train, test)
    monkeypatch.setitem(models.compare.__globals__, "_sc_enter", None)
    assert models.compare(train, test) == 3


def test_a_normal_import_never_meets_our_bytecode(package):
    importlib.import_module("hooked.models")
    cached = {path: path.read_bytes() for path in package.rglob("*.pyc")}
    del sys.modules["hooked.models"], sys.modules["hooked"]
    with sc.install_import_hook("hooked"):
        refused(importlib.import_module("hooked.models").scale, z(3))
    assert cached
    assert {path: path.read_bytes() for path in package.rglob("*.pyc")} == cached


def test_a_malformed_hint_is_a_warning(package):
    write(package / "odd.py", MODELS.replace('"2"], k', '"n + 1"], k'))
    with sc.install_import_hook("hooked"), pytest.warns(sc.ShapeWarning, match="scale is not checked") as caught:
        odd = importlib.import_module("hooked.odd")
    assert (len(caught), odd.scale(z(9)).shape, odd.unshaped("k")) == (1, (9,), "k")


def test_a_package_that_is_already_imported(package):
    importlib.import_module("hooked")
    with pytest.warns(sc.ShapeWarning, match="imported before the hook"):
        sc.install_import_hook("hooked").uninstall()


@pytest.mark.parametrize("packages", [(), (["a"],), ("a/b",), ("torch.nn",)])
def test_bad_names(packages):
    with pytest.raises(sc.ContractError):
        sc.install_import_hook(*packages)
