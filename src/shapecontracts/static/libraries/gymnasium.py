"""Gymnasium's classic control tasks, alone or as a vector. Other environments are unknown."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ..values.base import Value, dotted_of
from ..values.series import listed
from ..values.unknown import Integer
from .numpy import array_of
from .registry import follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

harmless("gym", "gymnasium")


@dataclass(eq=False)
class Space(Value):
    """A Box has a shape, and a Discrete has `n`."""

    shape: tuple[int, ...] = ()
    n: int | None = None

    title = "a space"

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.n is None else torch.int64

    def get_shape(self, run: "Run") -> Any:
        return self.shape

    def get_dtype(self, run: "Run") -> Any:
        return run.attribute(array_of(run, (), self.dtype), "dtype")

    def call_sample(self, run: "Run") -> Any:
        return array_of(run, self.shape, self.dtype) if self.n is None else run.unknown("it is random", Integer)

    def other_attribute(self, run: "Run", name: str) -> Any:
        if name in ("low", "high") and self.n is None:
            return self.call_sample(run)
        return self.n if name == "n" and self.n else run.harmless(f"`{name}` of a space is not followed")

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        home, _, name = dotted_of(kind).rpartition(".")
        if not home.startswith("gymnasium.spaces"):
            return run.answering(None).is_a(run, kind)
        return name in ("Space", "Box" if self.n is None else "Discrete")


# The observations and the actions.
TASKS = {
    **dict.fromkeys(("CartPole-v0", "CartPole-v1"), (Space((4,)), Space(n=2))),
    "Acrobot-v1": (Space((6,)), Space(n=3)),
    "MountainCar-v0": (Space((2,)), Space(n=3)),
    "MountainCarContinuous-v0": (Space((2,)), Space((1,))),
    "Pendulum-v1": (Space((3,)), Space((1,))),
}


@dataclass(eq=False)
class Environment(Value):
    observations: Space
    actions: Space
    copies: int | None = None  # of a vector

    title = "an environment"

    def other_attribute(self, run: "Run", name: str) -> Any:
        prefix = "" if self.copies is None else "single_"
        known = {f"{prefix}observation_space": self.observations, f"{prefix}action_space": self.actions}
        if name == "num_envs" and self.copies:
            return self.copies
        return known.get(name, run.harmless(f"`{name}` of an environment is not followed"))

    def call_reset(self, run: "Run", **options: Any) -> Any:
        leading = () if self.copies is None else (self.copies,)
        observation = array_of(run, (*leading, *self.observations.shape), torch.float32)
        return observation, run.harmless("it depends on the data")

    def call_step(self, run: "Run", action: Any) -> Any:
        observation, info = self.call_reset(run)
        if self.copies is None:
            reward, ended, cut = (run.number("it depends on the data", tag) for tag in ("reward", "ended", "cut"))
        else:
            reward, ended, cut = (array_of(run, self.copies, kind) for kind in (torch.float64, torch.bool, torch.bool))
        return observation, reward, ended, cut, info

    def joined(self, run: "Run", other: "Environment") -> Any:
        return self if vars(self) == vars(other) else None


@follows("gymnasium.make")
def _make(run: "Run", id: Any, render_mode: Any = None, max_episode_steps: Any = None) -> Any:
    return Environment(*TASKS[id]) if isinstance(id, str) and id in TASKS else NotImplemented


@follows(*within("gymnasium.wrappers", "RecordEpisodeStatistics RecordVideo TimeLimit ClipAction NormalizeReward"))
def _unchanged(run: "Run", env: Any, *args: Any, **kwargs: Any) -> Any:
    return env if isinstance(env, Environment) else NotImplemented


@follows(*within("gymnasium.vector", "SyncVectorEnv AsyncVectorEnv"))
def _vector(run: "Run", env_fns: Any, **options: Any) -> Any:
    makers = listed(run, env_fns)
    first = run.call(makers[0], []) if makers else None
    if not makers or not isinstance(first, Environment):
        return NotImplemented
    return dataclasses.replace(first, copies=len(makers))
