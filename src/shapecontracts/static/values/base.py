"""What every kind of value answers. The defaults say: not followed."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..run import Run
    from .series import Series
    from .unknown import Unknown

Args = list[Any]
Kwargs = dict[str, Any]
MORE = "**"  # the keyword under which an unknown `**kwargs` is passed
_OWN_TABLES = ("__dict__", "_parameters", "_buffers")  # a change to one is a change to its object
_CONTAINERS = (list, tuple, dict, slice)
_PLAIN = (int, float, str, bytes, frozenset, range, type(None))
LONGEST_SEQUENCE = 4096
ITEMS_PER_STEP = 16  # going through a container counts towards the budget too


class Value:
    """A method `get_NAME(run)` answers the attribute NAME, and `call_NAME(run, ...)` the method NAME."""

    title = "an object"  # for the reason why something is unknown
    is_mutable = False  # code that we don't follow may change it
    takes_hidden = False  # its call copes with an unknown `*args` or `**kwargs`

    def __deepcopy__(self, memo: object) -> "Value":
        return self

    def attribute(self, run: "Run", name: str) -> Any:
        if getter := getattr(self, f"get_{name}", None):
            return getter(run)
        if method := getattr(self, f"call_{name}", None):
            return Handler(method, self.raw)
        return self.other_attribute(run, name)

    def other_attribute(self, run: "Run", name: str) -> Any:
        unknown = run.unknown(f"`{name}` of {self.title} is not followed")
        unknown.receiver = self.raw
        unknown.aliases = (self.raw,) if name in _OWN_TABLES else ()
        return unknown

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        run.spoil(self.raw, f"setting `{name}` of {self.title} is not followed")

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        return run.not_followed(args, kwargs)

    def item(self, run: "Run", index: Any) -> Any:
        return run.unknown(f"an item of {self.title} is not followed")

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        run.spoil(self.raw, f"setting an item of {self.title} is not followed")

    def iterate(self, run: "Run") -> "Sequence[Any] | Series":
        return run.iterate(run.unknown(f"going through {self.title} is not followed"))

    def length(self, run: "Run") -> Any:
        return run.number(f"the length of {self.title} is only known at run time")

    def truth(self, run: "Run") -> "bool | Unknown":
        return True

    def contains(self, run: "Run", member: Any) -> Any:
        return run.at_run_time([self.raw, member])

    def entries(self, run: "Run") -> dict[Any, Any] | None:
        """Its keys and values, if it is a mapping whose keys are known."""
        return None

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        """An operator by its name in `operator`. NotImplemented leaves it to the other operand."""
        return NotImplemented

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        """`isinstance`; None if that is unknown."""
        return None

    def parts(self) -> Iterable[Any]:
        """What code can reach through this value."""
        return ()

    def escaped(self, run: "Run", reason: str) -> Iterable[Any]:
        """Code that we don't follow has got hold of it. Gives what else that code can now reach."""
        if self.is_mutable:
            run.spoil(self.raw, reason)
        return self.parts()

    def for_torch(self) -> Any:
        """What stands for it as an argument of torch's."""
        return self

    def as_array(self, run: "Run") -> Any:
        """The tensor that `np.array` would make of it, if that is known."""
        return self.for_torch()

    def as_base(self, owner: Any) -> Any:
        """What is still known of it as part of `owner`, whose class is the user's subclass and may change it."""
        return self

    def entered(self, run: "Run") -> Any:
        """What `with ... as` gives."""
        return self.raw

    def exited(self, run: "Run") -> None:
        """The `with` has ended."""

    def silenced(self, run: "Run") -> list[type]:
        """The exceptions that may end its `with` and go no further."""
        return []

    def fed_to(self, run: "Run", layer: Any, args: Args, kwargs: Kwargs) -> Any:
        """A call of one of torch's layers with this as its input, if that needs care."""
        return NotImplemented

    def joined(self, run: "Run", other: Any) -> Any:
        """What is known of a value that is this or another of the same class; None for nothing."""
        return None

    def copied(self, run: "Run", copy_part: Callable[[Any], Any]) -> Any:
        return run.unknown(f"a copy of {self.title} is not followed") if self.is_mutable else self.raw

    @property
    def raw(self) -> Any:
        """What the checked program holds: this object, or the Python value that it answers for."""
        return self


class Bystander(Value):
    """A library's object whose other methods, such as those that log, change nothing that we follow."""

    def other_attribute(self, run: "Run", name: str) -> Any:
        return run.harmless(f"`{name}` of {self.title} is not followed")


class Adapter(Value):
    """Answers for one of Python's or torch's own objects, which the interpreter holds as they are."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def raw(self) -> Any:
        return self.value


_fitting: dict[object, bool] = {}  # by the handler's code, as a closure would keep its run alive


def _takes(function: Callable[..., Any], positional: int, keywords: Iterable[str]) -> bool:
    try:
        inspect.signature(function).bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def fits(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> bool:
    """Whether a handler, which takes the run first, provides for these arguments."""
    unbound = getattr(function, "__func__", function)
    positional = len(args) + (1 if unbound is function else 2)
    if not inspect.isfunction(unbound):
        return _takes(unbound, positional, kwargs)
    key = unbound.__code__, positional, *kwargs
    if key not in _fitting:
        _fitting[key] = _takes(unbound, positional, kwargs)
    return _fitting[key]


class Handler(Value):
    """A function of ours that stands for a library's. It may answer NotImplemented."""

    title = "a function"

    def __init__(self, function: Callable[..., Any], receiver: Any = None) -> None:
        self.function, self.receiver = function, receiver

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        result = self.function(run, *args, **kwargs) if fits(self.function, args, kwargs) else NotImplemented
        return run.not_followed([self.receiver, *args], kwargs) if result is NotImplemented else result

    def parts(self) -> Iterable[Any]:
        return (self.receiver,)


def dotted_of(value: object) -> str:
    """The full name of something of a library's, such as "torch.Tensor". Empty for any other value."""
    return getattr(value, "dotted", "")


def leaves(value: Any, depth: int = 6) -> list[Any]:
    """What a value holds, through Python's containers. A container that is too deep or too large counts as a leaf."""
    if not isinstance(value, _CONTAINERS) or not depth:
        return [value]
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    found: list[Any] = []
    for item in value.values() if isinstance(value, dict) else value:
        if not isinstance(item, _CONTAINERS):
            found.append(item)
        else:
            found += leaves(item, depth - 1)
        if len(found) > 4 * LONGEST_SEQUENCE:
            return [value]
    return found


def is_plain(value: object) -> bool:
    """Whether Python itself can compute with it, and with all that it holds."""
    return all(isinstance(leaf, _PLAIN) for leaf in leaves(value))
