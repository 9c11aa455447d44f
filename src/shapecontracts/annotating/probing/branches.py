"""Reaches the branches that the run did not: other flags, the other mode, optional arguments the other way."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..observing.samples import Kept
from ..reading import choices_in, squeezes_all
from ..rows import Items, outline
from .changes import Change, blank_like
from .experiment import Experiment
from .settings import Setting

_MOST_SETTINGS = 24
_MOST_CHOICES = 4
_TORCHS_CHOICES = {"reduction": ("none", "mean")}
_MOST_NEW_RESULTS = 3
_IN_PLACE_OF_NONE = 24


def vary_branches(
    experiment: Experiment, optional: Mapping[str, bool], settings: list[Setting], is_rebuilt: bool
) -> None:
    """`optional` has each parameter whose default is None, and whether any call gave it something else."""
    resizings = [trial.change for trial in experiment.trials]
    known = {outline(experiment.base.row.result)}
    changes = itertools.chain(
        _other_arguments(experiment, optional),
        _other_settings(experiment, settings, is_rebuilt),
        _handed_back(experiment, [name for name, was_given in optional.items() if not was_given]),
    )
    for change in changes:
        trial = experiment.replayer.first_working([change])
        experiment.keep(trial)
        if trial and outline(trial.row.result) not in known and len(known) <= _MOST_NEW_RESULTS:
            known.add(outline(trial.row.result))
            for resizing in resizings:  # the new result has been seen at just one size
                both = change.with_sizes_of(resizing, experiment.base.change)
                experiment.keep(experiment.replayer.first_working([both]))


def _other_arguments(experiment: Experiment, optional: Mapping[str, bool]) -> Iterator[Change]:
    start, replayer = experiment.base.change, experiment.replayer
    arguments = replayer.sample.call.arguments
    given = [name for name in optional if arguments[name] is not None]
    for name in given:
        yield start._replace(arguments={name: None})
    if len(given) > 1:
        yield start._replace(arguments=dict.fromkeys(given))
    for name, value in arguments.items():
        if value is not None or optional.get(name) is False:
            yield from (start._replace(arguments={name: other}) for other in _others(experiment, name, value))
    if replayer.sample.is_training is not None and "training" in replayer.words():
        yield start._replace(flips_training=True)
    if any(map(squeezes_all, replayer.codes.values())):  # the last batch may have one sample
        yield from (experiment.with_size(part, 1) for part in experiment.free if part[0].axis == 0)
    if replayer.fakes is None:
        yield from (start._replace(zeroed=share) for share in (0.5, 1))


def _other_settings(experiment: Experiment, settings: list[Setting], is_rebuilt: bool) -> Iterator[Change]:
    start = experiment.base.change._replace(is_rebuilt=is_rebuilt)
    for setting in [setting for setting in settings if type(setting.value) is not int][:_MOST_SETTINGS]:
        for value in _others(experiment, setting.name, setting.value):
            yield start._replace(settings={**start.settings, setting: value})


def _handed_back(experiment: Experiment, never_given: list[str]) -> Iterator[Change]:
    """A cache or a state comes back as an argument, in calls that a short run never came to."""
    start = experiment.base.change
    as_large = (trial for trial in experiment.trials if trial.change.sizes == start.sizes)
    alike = (trial for trial in as_large if trial.change.settings == start.settings)
    results = [trial.row.result for trial in alike if isinstance(trial.row.result, Items)]
    states = dict.fromkeys(state for result in results for state in result.items[1:])
    for name, state in itertools.product(never_given, states):
        yield start._replace(arguments={name: blank_like(state)})


def _others(experiment: Experiment, name: str, value: Any) -> list[Any]:
    if type(value) is bool:
        return [not value]
    if type(value) is float and not value:  # a rate of 0 often returns early
        return [0.5]
    if type(value) is float:
        return [0.0] if "drop" in name else [value / 2, value * 2]
    if type(value) is str:
        choices = (choice for code in experiment.replayer.codes.values() for choice in choices_in(code, name))
        others = dict.fromkeys([*choices, *_TORCHS_CHOICES.get(name, ())])
        return [choice for choice in others if choice != value][:_MOST_CHOICES]
    if type(value) is int and value < 0 and name in ("dim", "axis"):
        return [0]
    if type(value) is tuple and len(value) > 1 and all(isinstance(item, Kept) for item in value):
        return [(*value, value[-1])] if len({item.shape for item in value}) == 1 else []  # such as views
    return [_IN_PLACE_OF_NONE] if value is None else []
