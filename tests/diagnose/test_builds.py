"""Whose code a layer is."""

import sys
import types

from torch import nn

from shapecontracts.diagnose.builds import is_librarys


def test_a_module_name_may_pass_from_a_library_to_the_user(tmp_path, monkeypatch):
    """As `__main__` does, when `python -m tool` runs a script."""

    class Net(nn.Module):
        def forward(self, x):
            return x

    Net.forward.__module__ = "reused"
    for path, is_installed in (("site-packages/tool/__main__.py", True), ("train.py", False)):
        module = types.ModuleType("reused")
        module.__file__ = str(tmp_path / path)
        monkeypatch.setitem(sys.modules, "reused", module)
        assert is_librarys(Net()) is is_installed
