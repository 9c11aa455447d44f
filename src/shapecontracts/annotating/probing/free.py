"""Finds which of a call's sizes can change, and which must change together."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..reading import numbers_in
from ..rows import Step
from .changes import LENGTH, VALUE, Change, Knob
from .experiment import Experiment
from .replays import Trial

Knobs = tuple[Knob, ...]

_MOST_EXHAUSTED = 5  # more knobs have too many subsets to try them all
_MOST_SUBSETS = 40
_IN_PLACE_OF_ONE = (5, 7, 11, 13)
_LARGEST_STRIDE = 1024
_PAST_ANY_LIMIT, _LARGEST_REAL_LIMIT = 2**16, 2048


def vary_sizes(experiment: Experiment) -> None:
    """Sizes of 1 go first: until they are gone, broadcasting hides what is tied."""
    ones = tuple(knob for knob in experiment.knobs if knob.size == 1 and knob.axis != VALUE)
    _lift(experiment, ones)
    for group in grouped(experiment.knobs, lambda knob: _group_of(experiment, knob)):
        if experiment.size(group[0]) > 1 or group[0].axis == VALUE:
            _vary_group(experiment, group)
        else:
            experiment.stuck += group
    _vary_in_pairs(experiment)
    _tell_apart(experiment)


def _tell_apart(experiment: Experiment) -> None:
    """In the base of further changes, no sizes are equal by chance."""
    for part in reversed(experiment.free):
        size, taken = experiment.size(part[0]), {experiment.size(knob) for knob in experiment.knobs if knob not in part}
        nearby = (size + 1, 2 * size, 3 * size, size - 1, size // 2)
        others = [other for other in nearby if other > 1 and other not in taken]
        if size in taken and (trial := experiment.attempt(_changes(experiment, [part], others))):
            experiment.rebase(trial)


def _group_of(experiment: Experiment, knob: Knob) -> object:
    is_no_size = knob.axis == VALUE and knob.size <= 1  # such as `dim=1`
    return knob if is_no_size else experiment.size(knob)


def grouped(knobs: Iterable[Knob], key: Callable[[Knob], object]) -> list[Knobs]:
    groups: dict[object, list[Knob]] = {}
    for knob in knobs:
        groups.setdefault(key(knob), []).append(knob)
    return list(map(tuple, groups.values()))


def subsets(knobs: Knobs) -> list[Knobs]:
    """The largest first. Of many knobs, only the likely ones: those at one position, and the smallest."""
    if len(knobs) <= _MOST_EXHAUSTED:
        return [subset for count in range(len(knobs), 0, -1) for subset in itertools.combinations(knobs, count)]
    by_position = grouped(knobs, lambda knob: 0 if knob.axis == LENGTH else knob.axis)
    by_position += grouped(knobs, lambda knob: knob.axis - knob.rank)
    others = [tuple(knob for knob in knobs if knob not in group) for group in by_position]
    smallest = [*itertools.combinations(knobs, 1), *itertools.combinations(knobs, 2)]
    return list(filter(None, dict.fromkeys([knobs, *by_position, *others, *smallest])))[:_MOST_SUBSETS]


def _changes(experiment: Experiment, parts: Iterable[Knobs], sizes: Sequence[int]) -> Iterator[Change]:
    return (experiment.with_size(part, size) for part in parts for size in sizes)


def _lift(experiment: Experiment, ones: Knobs) -> None:
    """What works becomes the base of all further changes."""
    taken = {knob.size for knob in experiment.knobs}
    for size in (size for size in _IN_PLACE_OF_ONE if size not in taken):
        leading = tuple(knob for knob in ones if knob.axis in (0, LENGTH))
        parts = filter(None, dict.fromkeys([leading, *subsets(ones)]))
        trial = experiment.attempt(_changes(experiment, parts, [size]))
        if trial is None:
            return
        experiment.rebase(trial)
        _try_broadcasts(experiment, [knob for knob in ones if knob in trial.change.sizes])
        ones = tuple(knob for knob in ones if knob not in trial.change.sizes)


def _try_broadcasts(experiment: Experiment, lifted: list[Knob]) -> None:
    """If the run only ever had 1 there, it can't tell a tensor that has the batch from one that all of it shares."""
    for group in grouped(lifted, lambda knob: knob.path[0])[1:]:
        if all((knob.path, knob.axis) in experiment.always_one for knob in group):
            trial = experiment.attempt([experiment.with_size(group, 1)])
            if trial and not experiment.result_changes(trial):
                experiment.keep(trial)


def _vary_group(experiment: Experiment, group: Knobs) -> None:
    """These knobs have one size, by need or by chance."""
    size = experiment.size(group[0])
    others = [2 * size, size // 2] if size > 3 else [size + 2, 2 * size or 1]
    while trial := experiment.attempt(_changes(experiment, subsets(group), others)):
        moved = tuple(experiment.moved(trial))
        experiment.keep(trial)
        for part, its_trial in _split(experiment, moved, trial):
            try_edges(experiment, its_trial, functools.partial(experiment.with_size, part))
            _try_ragged(experiment, part, its_trial)
            experiment.note_free(part, its_trial)
        group = tuple(knob for knob in group if knob not in moved)
    experiment.stuck += group
    # A flatten into a Linear takes a few sizes, where the pooling rounds them to one.
    nearby = [size + 1, size - 1] if size > 3 else []
    for part in grouped(group, lambda knob: knob.axis):
        experiment.keep(experiment.attempt(_changes(experiment, [part], nearby)))


def _split(experiment: Experiment, knobs: Knobs, trial: Trial, along: Knobs = ()) -> list[tuple[Knobs, Trial]]:
    """The parts that also change without each other, each with a trial in which it does. `along` must change too."""
    size = trial.change.sizes[knobs[0]]
    untried = sorted(subsets(knobs)[1:], key=len)
    while one := experiment.attempt(experiment.with_size((*along, *subset), size) for subset in untried):
        part = tuple(knob for knob in experiment.moved(one) if knob not in along)
        rest = tuple(knob for knob in knobs if knob not in part)
        other = experiment.attempt([experiment.with_size((*along, *rest), size)])
        # `gather` and indexing let one batch be the longer, which nobody means.
        if other or any(knob.axis not in (0, LENGTH) for knob in knobs):
            experiment.keep(one, other)
            its_along = along if other else (*along, *part)
            return [((*along, *part), one), *_split(experiment, rest, other or trial, its_along)]
        untried = [subset for subset in untried[untried.index(part) + 1 :] if subset != rest]
    return [((*along, *knobs), trial)]


def _try_ragged(experiment: Experiment, part: Knobs, trial: Trial) -> None:
    """A collate function takes items of different lengths. A cache, which comes back as a list, has no such."""
    are_listed = all(Step.EACH in knob.path and knob.axis >= 0 for knob in part)
    if are_listed and not experiment.changes_listed_results(trial):
        first_items = {knob: trial.change.sizes[knob] for knob in part}
        experiment.keep(experiment.attempt([experiment.base.change._replace(first_items=first_items)]))


def try_edges(experiment: Experiment, trial: Trial, change_to: Callable[[int], Change]) -> None:
    """Where the result follows a size, it must also do so for odd, large and small ones, and at each rounding."""
    followers = experiment.result_changes(trial)
    knob, new = next(iter(experiment.moved(trial).items()))
    old = experiment.size(knob)
    small = [size for size in (2, 3, old // 4) if 1 < size < old]
    if not followers:
        if experiment.may_cut_off():  # `x[:8]` follows only a small one
            experiment.keep(experiment.attempt(map(change_to, small)))
        return
    far = old * _far_factor(experiment, old)
    nearby = [old + 1, old - 1, old + 2, old + 4, old + 8]
    wanted = [nearby, [far, old * 8], small]  # of each list, the first size that works
    strides = {round((new - old) / (after - before)) for before, after in followers}
    for stride in sorted(stride for stride in strides if 1 < stride <= _LARGEST_STRIDE):
        multiple = stride * max(2, (old + stride - 1) // stride)
        wanted += [[multiple - 1], [multiple], [multiple + 1]]
    tried = {old, new}
    for sizes in wanted:
        fresh = [size for size in sizes if size > 1 and size not in tried]
        if edge := experiment.attempt(map(change_to, fresh)):
            experiment.keep(edge)
            size, changes = edge.change.sizes[knob], experiment.result_changes(edge)
            tried.add(size)
            has_strayed = any(before == old and after != size for before, after in changes)
            is_rounded = has_strayed or len(changes) < len(followers)
            if is_rounded and sizes is nearby:
                wanted += [[far - 1], [far + 1]]


def _far_factor(experiment: Experiment, size: int) -> int:
    """What takes it past any limit in the source or its settings, as in `ids[:, :512]`."""
    allocates = experiment.replayer.fakes is None or not {"np", "numpy"}.isdisjoint(experiment.replayer.words())
    if not allocates:
        return max(64, _PAST_ANY_LIMIT // max(size, 1))
    limits = experiment.replayer.gathered(numbers_in)
    return max([4, *(number // max(size, 1) + 1 for number in limits if number <= _LARGEST_REAL_LIMIT)])


def _vary_in_pairs(experiment: Experiment) -> None:
    """Sizes of two tensors that differ and are still bound: a skip's height is twice the input's, or they add up."""
    stuck = [knob for knob in experiment.stuck if experiment.size(knob) > 1]
    by_position = grouped(stuck, lambda knob: (experiment.size(knob), knob.axis))
    units = dict.fromkeys([*by_position, *grouped(stuck, experiment.size), *((knob,) for knob in stuck)])
    pairs = [
        (one, other)
        for one, other in itertools.combinations(units, 2)
        if set(one).isdisjoint(other) and len({knob.path for knob in (*one, *other)}) > 1
    ]
    pairs.sort(key=lambda pair: pair[0][0].axis != pair[1][0].axis)
    done: set[Knob] = set()
    for one, other in pairs[: _MOST_SUBSETS // 2]:
        if done.isdisjoint((*one, *other)) and _vary_pair(experiment, one, other):
            done.update(one, other)


def _vary_pair(experiment: Experiment, one: Knobs, other: Knobs) -> bool:
    first, second = experiment.size(one[0]), experiment.size(other[0])
    ways = [
        [(first * factor, second * factor) for factor in (2, 3)],
        [(first + step, second + step) for step in (2, 5)],
        [(first + step, second - step) for step in (second // 2, 1)],
    ]
    changes = [[experiment.resized(dict.fromkeys(one, a) | dict.fromkeys(other, b)) for a, b in way] for way in ways]
    trial = experiment.attempt(way[0] for way in changes)
    if trial:
        experiment.keep(trial, experiment.attempt(way[1] for way in changes if way[0] is trial.change))
    return trial is not None
