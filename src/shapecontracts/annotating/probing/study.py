"""All that the replays of one sampled call show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...rules.fakes import Fakes
from ..observing.recorder import Recorder
from ..observing.samples import Sample
from ..reading import chosen_numbers_in, has_break, numbers_in
from ..rows import FunctionId, Row
from .branches import vary_branches
from .configured import vary_settings
from .experiment import Experiment
from .fence import Stopped
from .free import vary_sizes
from .reach import Reach
from .replays import Replayer, Trial
from .settings import Setting
from .start import first_trial, quicker_trial, rebuilt_trial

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
    is_generic: bool = False  # it was handed a layer or a function, and another may have other strides
    may_end_early: bool = False  # a loop of its, by the values
    failure: str = ""


def study_of(
    function: FunctionId,
    sample: Sample,
    seen: Sequence[Row],
    optional: Mapping[str, bool],
    recorder: Recorder,
    fakes: Fakes,
) -> Study:
    replayer = Replayer(sample, recorder, fakes)
    first = first_trial(replayer)
    if first is None:
        reach = Reach(replayer).of_constructor(sample.owner).of_call(is_rebuilt=False)
        doubts = reach.walker.opaque_sizes | {setting.value for setting in reach.whole_settings()}
        return Study(function, unsettled=reach.whole_settings(), doubts=doubts, failure=_in_words(replayer.failure))

    rebuilt = rebuilt_trial(replayer, first)
    experiment = Experiment(replayer, quicker_trial(replayer, rebuilt or first) or first, seen)
    vary_sizes(experiment)
    is_rebuilt = rebuilt is not None
    reach = Reach(replayer).of_call(is_rebuilt)
    unsettled = vary_settings(experiment, reach.settings, is_rebuilt)
    vary_branches(experiment, optional, reach.settings, is_rebuilt)
    if not is_rebuilt:
        unsettled += Reach(replayer).of_constructor(sample.owner).whole_settings()
    study = Study(function, experiment.trials, reach.settings, unsettled)
    study.base = experiment.trials.index(experiment.base)
    study.doubts = reach.walker.opaque_sizes | {own.value for own in unsettled} | replayer.gathered(chosen_numbers_in)
    study.is_generic = reach.walker.has_met_code or bool((rebuilt or first).outside_sizes)
    study.may_end_early = replayer.fakes is None and has_break(sample.call.code)
    if replayer.is_spent:
        study.failure = "its replays took too long to finish"
    else:
        study.numbers = _numbers(study, experiment, reach, rebuilt)
    return study


def _numbers(study: Study, experiment: Experiment, reach: Reach, rebuilt: Trial | None) -> set[int]:
    """Those that the source writes, or that nothing but the source can have given."""
    first, replayer = rebuilt or experiment.trials[0], experiment.replayer
    sample = replayer.sample
    is_for_others = reach.walker.has_met_code or _is_inherited(sample)  # their numbers are not its own
    if is_for_others:
        numbers = set(numbers_in(sample.call.code))
    else:
        numbers = replayer.gathered(numbers_in)
        numbers.add(1)  # `unsqueeze` and `keepdim` spell no number
    has_choices = any(type(setting.value) is str for setting in reach.settings)  # such as a backbone's name
    is_open = has_choices or is_for_others or reach.walker.has_met_data or first.outside_sizes or first.has_read_files
    if not is_open and not study.unsettled and replayer.fakes:
        numbers |= _unchanging_sizes(experiment, first.row)
    doubts = study.doubts | first.outside_sizes
    not_from_settings = reach.walker.opaque_sizes | first.outside_sizes | replayer.gathered(chosen_numbers_in)
    if rebuilt is not None and 1 not in not_from_settings:
        doubts.discard(1)  # a setting of 1 that nothing could change is a stride or the like, and no size
    return numbers - doubts


def _unchanging_sizes(experiment: Experiment, row: Row) -> set[int]:
    free = {knob.size for knob in experiment.knobs if knob not in experiment.stuck}
    stuck = {knob.size for knob in experiment.stuck}
    sizes = (row.sizes() - free) | stuck
    large = {size for size in stuck if size > _LARGEST_UNPACKED}
    return sizes - large if len(large) > 1 else sizes  # several may be bound in a way that we didn't try


def _is_inherited(sample: Sample) -> bool:
    return sample.owner is not None and sample.call.code.co_name not in vars(type(sample.owner))


def _in_words(failure: BaseException | None) -> str:
    if isinstance(failure, Stopped):
        return str(failure)
    if failure is None:
        return "it returns something else when it is called again"
    return f"it raises {type(failure).__name__} when it is called again"
