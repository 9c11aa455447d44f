"""Everything that contracts need to know of beartype's import hook, private APIs included. No torch."""

import ast
from collections.abc import Callable
from typing import Any

Transform = Callable[[ast.Module], ast.Module]


def leave_to_contract(wrapper: Any) -> None:
    """Else beartype would check each hint again, before us and without the call's names, the modes or compiling."""
    setattr(wrapper, "__beartype_wrapper", True)


def is_beartypes(loader: object) -> bool:
    """Once any package has called `beartype_this_package()`, every module of the process gets this loader."""
    return type(loader).__module__.startswith("beartype.claw.")


def transform_of(module: str) -> Transform | None:
    """What beartype's loader would do to this module's tree, if anything."""
    from beartype.claw._ast.clawastmain import BeartypeNodeTransformer
    from beartype.claw._clawstate import claw_state
    from beartype.claw._package.clawpkgtrie import get_package_conf_or_none

    conf = get_package_conf_or_none(module)
    if conf is None:
        return None
    claw_state.module_name_to_beartype_conf[module] = conf  # the transformed code reads it from there
    return BeartypeNodeTransformer(module_name=module, conf=conf).visit
