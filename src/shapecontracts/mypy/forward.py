"""Gives `model(x)` the signature of the model's `forward`."""

from collections.abc import Mapping

from mypy.nodes import MypyFile, TypeInfo
from mypy.plugin import MethodSigContext
from mypy.types import FunctionLike, Instance, get_proper_type

from ..findings.frames import Owner, owner_of
from .internals import bound_method

_MODULE = "torch.nn.modules.module.Module"


def _definer(cls: TypeInfo, name: str) -> TypeInfo:
    return next((base for base in cls.mro if name in base.names), cls)


def is_users_module(node: object, modules: Mapping[str, MypyFile]) -> bool:
    """torch's own `forward`s are often typed more narrowly than what they take."""
    if not isinstance(node, TypeInfo) or not node.has_base(_MODULE) or _definer(node, "__call__").fullname != _MODULE:
        return False
    home = modules.get(_definer(node, "forward").module_name)
    return home is not None and owner_of(home.path) is Owner.USER


def forward_signature(context: MethodSigContext) -> FunctionLike:
    instance = get_proper_type(context.type)
    forward = get_proper_type(bound_method(context, instance, "forward")) if isinstance(instance, Instance) else None
    return forward if isinstance(forward, FunctionLike) else context.default_signature
