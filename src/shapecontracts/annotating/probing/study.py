"""All that the replays of one sampled call show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ...rules.fakes import Fakes
from ..observing.recorder import Recorder
from ..observing.samples import Sample, mapped
from ..reading import chosen_numbers_in, has_break, loop_counts_in, numbers_in
from ..rows import FunctionId, Row, Seen, outline
from .branches import vary_branches
from .changes import VALUE, Change, knobs_of
from .configured import vary_settings
from .experiment import Experiment
from .fence import Stopped
from .free import vary_sizes
from .operations import NeedsValues, TooLong
from .replays import Replayer, Trial
from .settings import Setting

_FEW_ROUNDS = 3
_LARGEST_UNPACKED = 8  # as in `x, y, w, h = boxes.unbind(-1)`


@dataclass
class Study:
    function: FunctionId
    trials: list[Trial] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    unsettled: list[Setting] = field(default_factory=list)  # those that could not be changed
    numbers: set[int] = field(default_factory=set)  # if an axis keeps such a size, it is the source that fixes it
    doubts: set[int] = field(default_factory=set)  # the sizes that data or a setting may have given
    base: int = 0  # the trial to which the settings' changes were made
    reads_values: bool = False
    is_generic: bool = False  # it was handed a layer or a function, and another may have other strides
    may_end_early: bool = False  # a loop of its, by the values
    failure: str = ""


class _Reach:
    """The settings and the data that a call's sizes may come from."""

    def __init__(self, replayer: Replayer) -> None:
        self.settings: list[Setting] = []
        self._replayer, self._built = replayer, set[int]()
        self.walker = replayer.walker(self._note)

    def _note(self, setting: Setting) -> Any:
        self.settings += [] if setting in self.settings else [setting]
        return setting.value

    def of_constructor(self, made: Any, _: object = None) -> "_Reach":
        is_part = made is self._replayer.sample.owner or isinstance(made, nn.Module)
        if is_part and id(made) not in self._built and (call := self._replayer.construction(made)):
            self._built.add(id(made))
            for name, value in call.arguments.items():
                self.walker.constructor_argument(name, value)
                mapped(value, (name,), self.of_constructor)
        return self

    def of_call(self, is_rebuilt: bool) -> "_Reach":
        if is_rebuilt:
            self.of_constructor(self._replayer.sample.owner)
        self._replayer.walk_settings(self.walker, is_rebuilt, None)
        return self

    def whole_settings(self) -> list[Setting]:
        return [setting for setting in self.settings if type(setting.value) is int]


def study_of(
    function: FunctionId,
    sample: Sample,
    seen: Sequence[Row],
    optional: Mapping[str, bool],
    recorder: Recorder,
    fakes: Fakes,
) -> Study:
    replayer = Replayer(sample, recorder, fakes)
    first = _first_trial(replayer)
    if first is None:
        reach = _Reach(replayer).of_constructor(sample.owner).of_call(is_rebuilt=False)
        doubts = reach.walker.opaque_sizes | {setting.value for setting in reach.whole_settings()}
        return Study(function, unsettled=reach.whole_settings(), doubts=doubts, failure=_in_words(replayer.failure))

    experiment = Experiment(replayer, first, seen)
    rebuilt = _rebuilt(replayer, first)
    vary_sizes(experiment)
    reach = _Reach(replayer).of_call(is_rebuilt=rebuilt is not None)
    unsettled = vary_settings(experiment, reach.settings, is_rebuilt=rebuilt is not None)
    vary_branches(experiment, optional, reach.settings, is_rebuilt=rebuilt is not None)
    if rebuilt is None:
        unsettled += _Reach(replayer).of_constructor(sample.owner).whole_settings()
    study = Study(function, experiment.trials, reach.settings, unsettled)
    study.base = experiment.trials.index(experiment.base)
    study.doubts = reach.walker.opaque_sizes | {own.value for own in unsettled}
    study.doubts |= _chosen(experiment)
    study.reads_values = replayer.fakes is None
    study.is_generic = reach.walker.has_met_code or bool((rebuilt or first).outside_sizes)
    study.may_end_early = study.reads_values and has_break(sample.call.code)
    if replayer.is_spent:
        study.failure = "its replays took too long to finish"
    else:
        study.numbers = _numbers(study, experiment, reach, rebuilt)
    return study


def _numbers(study: Study, experiment: Experiment, reach: _Reach, rebuilt: Trial | None) -> set[int]:
    """Those that the source writes, or that nothing but the source can have given."""
    first = rebuilt or experiment.trials[0]
    sample = experiment.replayer.sample
    is_for_others = reach.walker.has_met_code or _is_inherited(sample)  # their numbers are not its own
    codes = [sample.call.code] if is_for_others else experiment.replayer.codes.values()
    numbers = set[int]().union(*map(numbers_in, codes)) | ({1} if not is_for_others else set())
    has_choices = any(type(setting.value) is str for setting in reach.settings)  # such as a backbone's name
    is_open = has_choices or is_for_others or reach.walker.has_met_data or first.outside_sizes or first.has_read_files
    if not is_open and not study.unsettled and experiment.replayer.fakes:
        stuck = {knob.size for knob in experiment.stuck if knob.size > _LARGEST_UNPACKED}
        free = {knob.size for knob in experiment.knobs if knob not in experiment.stuck}
        sizes = {size for _, array in first.row.arrays() for size in array.shape} - free
        sizes |= {knob.size for knob in experiment.stuck}
        numbers |= sizes - stuck if len(stuck) > 1 else sizes  # several may be bound in a way that we didn't try
    doubts = study.doubts | first.outside_sizes
    is_a_stride = rebuilt is not None and 1 not in reach.walker.opaque_sizes | first.outside_sizes | _chosen(experiment)
    return numbers - (doubts - {1} if is_a_stride else doubts)


def _chosen(experiment: Experiment) -> set[int]:
    return set[int]().union(*map(chosen_numbers_in, experiment.replayer.codes.values()))


def _is_inherited(sample: Sample) -> bool:
    return sample.owner is not None and sample.call.code.co_name not in vars(type(sample.owner))


def _first_trial(replayer: Replayer) -> Trial | None:
    """The call as it was, or as near to that as can be made."""
    trial = _first_of_its_kind(replayer)
    may_work_for_real = isinstance(replayer.failure, NeedsValues) or not isinstance(replayer.failure, Stopped)
    if trial is None and may_work_for_real and replayer.can_be_real:
        replayer.fakes = None
        trial = _first_of_its_kind(replayer)
    return trial


def _first_of_its_kind(replayer: Replayer) -> Trial | None:
    def attempt(start: Change) -> Trial | None:
        ranks = _ranks(replayer.sample.row.result)
        return replayer.first_working([start], lambda trial: _ranks(trial.row.result) == ranks)

    anew = Change(is_rebuilt=replayer.construction(replayer.sample.owner) is not None)
    if trial := attempt(Change()):
        return trial
    if isinstance(replayer.failure, TooLong):
        return attempt(_shortened(replayer, anew))
    has_moved_on = anew.is_rebuilt and not isinstance(replayer.failure, Stopped)  # its state, since the call
    return attempt(anew) if has_moved_on else None


def _ranks(seen: Seen) -> set[object]:
    """Under autocast the dtypes were others."""
    return {(path, kind[0] if isinstance(kind, tuple) else kind) for path, kind in outline(seen)}


def _shortened(replayer: Replayer, start: Change) -> Change:
    """With few rounds of its loops, as for a sampler's steps."""
    counts = set[str]().union(*map(loop_counts_in, replayer.codes.values()))
    knobs = [knob for knob in knobs_of(replayer.sample) if knob.axis == VALUE and knob.path[0] in counts]
    settings = _Reach(replayer).of_call(start.is_rebuilt).whole_settings()
    few = {setting: _FEW_ROUNDS for setting in settings if setting.name in counts and setting.value > _FEW_ROUNDS}
    return start._replace(settings=few).resized({knob: min(knob.size, _FEW_ROUNDS) for knob in knobs})


def _rebuilt(replayer: Replayer, first: Trial) -> Trial | None:
    """None unless the constructor gives the object as it was called: the program may have replaced a head since."""
    if replayer.construction(replayer.sample.owner) is None:
        return None
    return replayer.first_working([first.change._replace(is_rebuilt=True)], lambda trial: trial.row == first.row)


def _in_words(failure: BaseException | None) -> str:
    if isinstance(failure, Stopped):
        return str(failure)
    if failure is None:
        return "it returns something else when it is called again"
    return f"it raises {type(failure).__name__} when it is called again"
