"""Each stub's signature, enforced on the real function."""

import ast
import importlib
import inspect
import runpy

import pytest
import torch
from helpers import ROOT

import shapecontracts as sc

ids, boxes, image = torch.tensor([[1, 1, 0], [2, 0, 2]]), torch.tensor([[0.0, 0, 2, 2]] * 3), torch.rand(2, 3, 8, 6)
ARGUMENTS = {
    **dict.fromkeys(("nonzero", "argwhere", "unique", "unique_consecutive"), (ids,)),
    "masked_select": (ids, ids[0] > 0),
    "bincount": (ids[0],),
    "nms": (boxes, torch.rand(3), 0.5),
    "batched_nms": (boxes, torch.rand(3), ids[0], 0.5),
    "box_area": (boxes,),
    "box_iou": (boxes, boxes[:2]),
    "masks_to_boxes": (image[0] > 0,),
}
STUBS = {
    node.name: path
    for path in sorted((ROOT / "stubs").rglob("*.pyi"))
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.FunctionDef)
}


@pytest.mark.parametrize("name", STUBS)
def test_a_stub_describes_the_real_function(name):
    module = ".".join(STUBS[name].relative_to(ROOT / "stubs").with_suffix("").parts).removesuffix(".__init__")
    stub, real = runpy.run_path(str(STUBS[name]))[name], getattr(importlib.import_module(module), name)
    result = real(*ARGUMENTS[name])

    def stand_in(*args, **kwargs):
        return result

    stand_in.__wrapped__ = stub
    assert sc.contract(stand_in)(*ARGUMENTS[name]) is result
    if inspect.isfunction(real) and module != "torch":
        assert set(inspect.signature(stub).parameters) <= set(inspect.signature(real).parameters)
