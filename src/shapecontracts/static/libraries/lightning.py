"""Lightning: `Trainer.fit` and its kin lead to the module's steps."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from ..syntax.loops import repeat
from ..values.base import Bystander, leaves
from ..values.containers import as_dict
from ..values.functions import Bound
from ..values.instances import Instance
from ..values.series import Series
from ..values.unknown import Unknown
from .registry import MODULE_BASES, also_known_as, follows, harmless

if TYPE_CHECKING:
    from ..run import Run

also_known_as("lightning", "lightning.pytorch", "pytorch_lightning")
harmless("lightning", except_for=("lightning.Fabric", "lightning.fabric", "lightning.cli"))
MODULE_BASES.add("lightning.LightningModule")
_LIMITS = ("fast_dev_run", "max_steps", "overfit_batches")
_CHANGE_BATCHES = ("on_before_batch_transfer", "on_after_batch_transfer", "transfer_batch_to_device")


@dataclasses.dataclass(eq=False)
class Base(Bystander):
    """What a LightningModule or a LightningDataModule inherits."""

    hparams: "Hyperparameters"
    owner: Any = None

    title = "a Lightning module"

    def as_base(self, owner: Any) -> "Base":
        return Base(self.hparams, owner)

    def get_hparams(self, run: "Run") -> Any:
        return self.hparams

    def get_device(self, run: "Run") -> Any:
        return run.device

    def call_save_hyperparameters(self, run: "Run", *given: Any, **options: Any) -> None:
        function = run.frame.function
        arguments = dict(list(run.frame.arguments.items())[1:]) if function else {}
        if function and function.node.args.kwarg:
            arguments |= as_dict(run, arguments.pop(function.node.args.kwarg.arg)) or {}
        if len(given) == 1 and not isinstance(given[0], str):
            settings = run.attribute(given[0], "__dict__") if isinstance(given[0], Instance) else given[0]
            arguments = as_dict(run, settings) or {}
        for name, value in arguments.items():
            run.set_attribute(self.hparams, name, value)

    def call_freeze(self, run: "Run") -> None:
        run.call_method(self.owner, "eval")

    def call_unfreeze(self, run: "Run") -> None:
        run.call_method(self.owner, "train")

    def call_manual_backward(self, run: "Run", loss: Any, *args: Any, **kwargs: Any) -> Any:
        return run.call_method(loss, "backward")


class Hyperparameters(Instance):
    def item(self, run: "Run", index: Any) -> Any:
        return run.item(self.attributes, index)

    def entries(self, run: "Run") -> Any:
        return as_dict(run, self.attributes)


@follows("lightning.Callback", "lightning.callbacks.Callback")
def _callback(run: "Run") -> Bystander:
    return Bystander()


@follows("lightning.LightningModule", "lightning.LightningDataModule", takes_hidden=True)
def _base(run: "Run", *args: Any, **kwargs: Any) -> Base:
    return Base(Hyperparameters(run))


def _hook(run: "Run", owner: Any, name: str, *args: Any) -> Any:
    """Call it if the user's class has it. Lightning passes only the arguments that it takes."""
    method = run.attribute(owner, name)
    if not isinstance(method, Bound):
        return method
    node = getattr(method.function, "node", None)
    if node is not None and not node.args.vararg:
        args = args[: len(node.args.args) - 1]
    return run.call(method, list(args))


class Loop(NamedTuple):
    """The hooks of one of a Trainer's loops."""

    step: str
    loader: str
    epoch_start: str


_TRAINING = Loop("training_step", "train_dataloader", "on_train_epoch_start")
_EVALUATIONS = {
    "validate": Loop("validation_step", "val_dataloader", "on_validation_epoch_start"),
    "test": Loop("test_step", "test_dataloader", "on_test_epoch_start"),
    "predict": Loop("predict_step", "predict_dataloader", "on_predict_epoch_start"),
}


class Trainer(Bystander):
    title = "a Trainer"

    def __init__(self, callbacks: list[Any], may_stop_early: bool) -> None:
        self.callbacks, self.may_stop_early = callbacks, may_stop_early

    def call_fit(
        self,
        run: "Run",
        model: Any,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        **_: Any,
    ) -> None:
        if _provides_loaders(run, train_dataloaders):
            train_dataloaders, datamodule = None, train_dataloaders
        self._set_up(run, model, datamodule, "fit")
        self._go_through(run, _TRAINING, model, train_dataloaders, datamodule)
        self._go_through(run, _EVALUATIONS["validate"], model, val_dataloaders, datamodule)

    def _evaluate(self, run: "Run", stage: str, model: Any = None, dataloaders: Any = None, **options: Any) -> Any:
        datamodule = options.get("datamodule")
        if _provides_loaders(run, dataloaders):
            dataloaders, datamodule = None, dataloaders
        if model is not None:
            self._set_up(run, model, datamodule, stage)
            self._go_through(run, _EVALUATIONS[stage], model, dataloaders, datamodule)
        return run.harmless("a Trainer's results are not followed")

    def call_validate(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(run, "validate", *args[:2], **kwargs)

    def call_test(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(run, "test", *args[:2], **kwargs)

    def call_predict(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(run, "predict", *args[:2], **kwargs)

    def _set_up(self, run: "Run", model: Any, datamodule: Any, stage: str) -> None:
        for owner in _owners_of_hooks(model, datamodule):
            _hook(run, owner, "prepare_data")
            _hook(run, owner, "setup", stage)
        for callback in self.callbacks:
            _hook(run, callback, "setup", self, model, stage)
        _hook(run, model, "configure_model")
        if stage != "fit":
            return
        for name in ("on_fit_start", "on_train_start"):
            for callback in self.callbacks:
                _hook(run, callback, name, self, model)
            _hook(run, model, name)

    def _go_through(self, run: "Run", loop: Loop, model: Any, loader: Any, datamodule: Any) -> None:
        owners, is_training = _owners_of_hooks(model, datamodule), loop is _TRAINING
        if not isinstance(run.attribute(model, loop.step), Bound):
            if is_training:
                run.lose_to(run.at_run_time([model]))
            return
        loader = _hook(run, owners[0], loop.loader) if loader is None else loader
        if isinstance(loader, Unknown) and loader.is_harmless and not is_training:
            return
        is_changed = any(isinstance(run.attribute(owner, name), Bound) for owner in owners for name in _CHANGE_BATCHES)
        if is_changed or isinstance(loader, list | tuple | dict):
            loader = run.unknown("several loaders, or hooks that change a batch, are not followed")
        run.call_method(model, "train", is_training)
        _hook(run, model, loop.epoch_start)
        batches = run.iterate(run.call(run.external("builtins.enumerate"), [loader]))
        if self.may_stop_early and isinstance(batches, Series):  # so it may never reach a short last batch
            batches = dataclasses.replace(batches, has_odd_last=False)
        repeat(run, batches, functools.partial(_step, run, model, loop.step))


def _owners_of_hooks(model: Any, datamodule: Any) -> list[Any]:
    return [model] if datamodule is None else [datamodule, model]


def _step(run: "Run", model: Any, name: str, numbered: tuple[Any, Any]) -> None:
    run.watcher.calls.push(model, (), {})  # so that messages give its layers' paths
    try:
        _hook(run, model, name, numbered[1], numbered[0], run.number("it is an optimizer's index"))
    finally:
        run.watcher.calls.pop_to(model)


def _provides_loaders(run: "Run", value: Any) -> bool:
    cls = value.cls if isinstance(value, Instance) else None
    return cls is not None and cls.derives_from("lightning.LightningDataModule")


@follows("lightning.Trainer", "lightning.Trainer.from_argparse_args", takes_hidden=True)
def _trainer(run: "Run", *args: Any, **options: Any) -> Trainer:
    run.watcher.floats_are_open |= "precision" in options or "**" in options
    callbacks = [callback for callback in leaves(options.get("callbacks")) if isinstance(callback, Instance)]
    limits = [value for name, value in options.items() if name in _LIMITS or name.startswith("limit_")]
    return Trainer(callbacks, any(limit is not False and limit is not None for limit in limits))


@follows("lightning.Trainer.add_argparse_args")
def _add_options(run: "Run", parser: Any) -> Any:
    return parser
