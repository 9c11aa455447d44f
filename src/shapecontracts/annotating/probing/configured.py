"""Changes each setting that is a whole number, and finds the arguments that fit then."""

import itertools
from collections.abc import Iterator, Mapping

from .changes import VALUE, Change, Knob
from .experiment import Experiment
from .free import Knobs, grouped, subsets, try_edges
from .replays import Trial
from .settings import Setting

_MOST_SETTINGS = 24
_MOST_PARTNERS = 3
_MOST_REFITS = 40


def vary_settings(experiment: Experiment, settings: list[Setting], is_rebuilt: bool) -> list[Setting]:
    """Gives those for which nothing worked."""
    start = experiment.base.change._replace(is_rebuilt=is_rebuilt)
    whole = [setting for setting in settings if type(setting.value) is int and setting.value >= 0]
    sizes = {experiment.size(knob) for knob in experiment.stuck}
    whole.sort(key=lambda setting: setting.value not in sizes)
    tried, untried = whole[:_MOST_SETTINGS], whole[_MOST_SETTINGS:]
    unsettled = [setting for setting in tried if not _vary_whole(experiment, start, setting, tried)]
    return [*unsettled, *untried]


def _vary_whole(experiment: Experiment, start: Change, setting: Setting, others: list[Setting]) -> bool:
    old = start.settings.get(setting, setting.value)
    values = [old + 2, 2 * old] if old % 2 else [2 * old or 1, old // 2, old + 2]  # a kernel's size stays odd
    alone = [{setting: value} for value in dict.fromkeys(values) if value and value != old]
    together = [{own: 2 * own.value for own in (setting, *group)} for group in _partners(setting, old, others)]
    for settings in [*alone, *together]:
        change = start._replace(settings={**start.settings, **settings})
        if trial := experiment.attempt(map(change.resized, _refits(experiment, old, settings[setting]))):
            experiment.keep(trial)
            _follow_up(experiment, trial, change, setting)
            return True
    return False


def _partners(setting: Setting, old: int, others: list[Setting]) -> list[list[Setting]]:
    """Groups of the settings that may have been worked out from it, or have to match it."""
    related = [other for other in others if other != setting and min(old, other.value) > 1]
    related = [other for other in related if max(old, other.value) % min(old, other.value) == 0]
    related.sort(key=lambda other: other.value != old)
    groups = [[other] for other in related[:_MOST_PARTNERS]]
    return [*groups, related] if len(related) > 1 else groups


def _refits(experiment: Experiment, old: int, new: int) -> Iterator[Mapping[Knob, int]]:
    """The sizes that the arguments may need once a setting has changed, the likeliest first."""
    stuck = tuple(knob for knob in experiment.stuck if knob.axis != VALUE or knob.size > 1)
    equal = tuple(knob for knob in stuck if experiment.size(knob) == old)
    units = grouped(stuck, lambda knob: (experiment.size(knob), knob.axis))

    def scaled(knobs: Knobs, up: int = new, down: int = old) -> dict[Knob, int]:
        fits = down and all(experiment.size(knob) * up % down == 0 for knob in knobs)
        return {knob: experiment.size(knob) * up // down for knob in knobs} if fits else {}

    sides = tuple(knob for knob in experiment.knobs if knob.axis > 0 and knob not in stuck)
    matching = map(scaled, subsets(equal))
    traded = (scaled(unit) | scaled(other, old, new) for unit in units for other in [(), *units] if other != unit)
    combined = (scaled(sum(some, ())) for count in (2, 3, len(units)) for some in itertools.combinations(units, count))
    shifted = ({knob: experiment.size(knob) + new - old for knob in unit} for unit in units)
    single = (scaled((knob,)) for knob in stuck)
    refits = itertools.chain(matching, traded, combined, shifted, single, [scaled(sides), scaled((*sides, *equal))])
    distinct = {tuple(refit.items()): refit for refit in refits if refit and min(refit.values()) > 0}
    return itertools.chain([{}], itertools.islice(distinct.values(), _MOST_REFITS))


def _follow_up(experiment: Experiment, trial: Trial, change: Change, setting: Setting) -> None:
    moved, new = experiment.moved(trial), change.settings[setting]
    is_the_size = bool(moved) and set(moved.values()) == {new}
    if is_the_size and any(after != new for _, after in experiment.result_changes(trial)):

        def change_to(size: int) -> Change:
            return change._replace(settings={**change.settings, setting: size}).resized(dict.fromkeys(moved, size))

        try_edges(experiment, trial, change_to)
    if len(moved) == 1:  # if a flatten lets this axis take up the change, it lets the others too
        ((knob, size),) = moved.items()
        for other in (other for other in experiment.stuck if other.path == knob.path and other != knob):
            refit = {other: experiment.size(other) * size // experiment.size(knob)}
            experiment.keep(experiment.attempt([change.resized(refit)]))
