"""The settings and the data that a call's sizes may come from."""

from typing import Any

from torch import nn

from ..observing.samples import mapped
from .replays import Replayer
from .settings import Setting


class Reach:
    def __init__(self, replayer: Replayer) -> None:
        self.settings: list[Setting] = []
        self._replayer, self._built = replayer, set[int]()
        self.walker = replayer.walker(self._note)

    def _note(self, setting: Setting) -> Any:
        if setting not in self.settings:
            self.settings.append(setting)
        return setting.value

    def of_constructor(self, made: Any, _: object = None) -> "Reach":
        is_part = made is self._replayer.sample.owner or isinstance(made, nn.Module)
        if is_part and id(made) not in self._built and (call := self._replayer.construction(made)):
            self._built.add(id(made))
            for name, value in call.arguments.items():
                self.walker.constructor_argument(name, value)
                mapped(value, (name,), self.of_constructor)
        return self

    def of_call(self, is_rebuilt: bool) -> "Reach":
        if is_rebuilt:
            self.of_constructor(self._replayer.sample.owner)
        self._replayer.walk_settings(self.walker, is_rebuilt, None)
        return self

    def whole_settings(self) -> list[Setting]:
        return [setting for setting in self.settings if type(setting.value) is int]
