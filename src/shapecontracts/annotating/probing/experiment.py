"""The replays of one sampled call, and which of them count."""

from collections.abc import Iterable, Mapping, Sequence

from ..reading import cuts_off, opens_a_size
from ..rows import RESULT, Path, Row, Step, outline
from .changes import VALUE, Change, Knob, knobs_of
from .replays import Replayer, Trial

_SPARE_OPERATIONS = 200


class Experiment:
    def __init__(self, replayer: Replayer, first: Trial, seen: Sequence[Row]) -> None:
        """`seen` are the calls of the run."""
        self.replayer = replayer
        self.base = first  # each change is made to this call
        self.trials = [first]
        self.knobs = knobs_of(replayer.sample)
        sizes = [
            ((path, axis), size)
            for row in seen
            for path, array in row.arrays()
            for axis, size in enumerate(array.shape)
        ]
        self.always_one = {place for place, _ in sizes} - {place for place, size in sizes if size != 1}
        self.free: list[tuple[Knob, ...]] = []  # each of these can change without the others
        self.followers: list[tuple[tuple[Knob, ...], tuple[Path, int]]] = []  # where the result has a free size
        self.stuck: list[Knob] = []  # those that can't change by themselves, or only by a little
        replayer.most_operations = 4 * first.operations + _SPARE_OPERATIONS

    def size(self, knob: Knob) -> int:
        return self.base.change.sizes.get(knob, knob.size)

    def resized(self, sizes: Mapping[Knob, int]) -> Change:
        return self.base.change.resized(sizes)

    def with_size(self, knobs: Iterable[Knob], size: int) -> Change:
        return self.resized(dict.fromkeys(knobs, size))

    def attempt(self, changes: Iterable[Change]) -> Trial | None:
        """The first that works. It isn't kept."""
        return self.replayer.first_working(changes, self._is_fair)

    def keep(self, *trials: Trial | None) -> None:
        self.trials += filter(None, trials)

    def rebase(self, trial: Trial) -> None:
        """Keeps it, and makes all further changes to it."""
        self.keep(trial)
        self.base = trial

    def note_free(self, part: tuple[Knob, ...], trial: Trial) -> None:
        """The trial is one in which it has changed."""
        self.free.append(part)
        before, after = _result_sizes(self.base.row), _result_sizes(trial.row)
        sizes = self.size(part[0]), trial.change.sizes[part[0]]
        self.followers += [(part, place) for place in before if (before[place], after.get(place)) == sizes]

    def moved(self, trial: Trial) -> dict[Knob, int]:
        return {knob: size for knob, size in trial.change.sizes.items() if size != self.size(knob)}

    def result_changes(self, trial: Trial) -> list[tuple[int, int]]:
        """Each size of the result that differs from the base's: before, and after."""
        before, after = _result_sizes(self.base.row), _result_sizes(trial.row)
        return [(size, after[place]) for place, size in before.items() if after.get(place, size) != size]

    def changes_listed_results(self, trial: Trial) -> bool:
        before, after = _result_sizes(self.base.row), _result_sizes(trial.row)
        return any(Step.EACH in place[0] and after.get(place) != size for place, size in before.items())

    def may_cut_off(self) -> bool:
        return bool(_result_sizes(self.base.row)) and any(map(cuts_off, self.replayer.codes.values()))

    def _is_fair(self, trial: Trial) -> bool:
        """Some calls come to an end only by accident."""
        moved = self.moved(trial)
        changed = dict(trial.change.settings.items() - self.base.change.settings.items())
        settings = {setting.value: new for setting, new in changed.items() if type(setting.value) is int}
        if not moved and not settings:
            return True
        if any(knob.axis == VALUE for knob in moved) or any(knob.axis == 0 and knob.size == 1 for knob in moved):
            return True
        if not settings and outline(trial.row.result) != outline(self.base.row.result):
            return False  # a `squeeze` has met, or missed, a size of 1
        if opens_a_size(self.replayer.sample.call.code) and not self._keeps_free_axes(trial):
            return False
        return any(knob.axis == 0 for knob in moved) or 1 in settings or self._keeps_batch(trial, moved, settings)

    def _keeps_free_axes(self, trial: Trial) -> bool:
        """`view(batch, -1, heads, width)` takes twice the features, and makes the sequence twice as long."""
        before, after = _result_sizes(self.base.row), _result_sizes(trial.row)
        for part, place in self.followers:
            size = trial.change.sizes.get(part[0], part[0].size)
            if before.get(place) == self.size(part[0]) == size and after.get(place, size) != size:
                return False
        return True

    def _keeps_batch(self, trial: Trial, moved: Mapping[Knob, int], settings: Mapping[int, int]) -> bool:
        """`view(-1, 784)` takes images of twice the size, and makes twice as many of them."""
        batch = next((self.size(knob) for knob in self.knobs if knob.axis == 0), None)
        before, after = _result_sizes(self.base.row), _result_sizes(trial.row)
        leading = [after.get(place, size) for place, size in before.items() if place[1] == 0 and size == batch]
        followed = {new for knob, new in moved.items() if self.size(knob) == batch} | {batch, settings.get(batch or 0)}
        return followed.issuperset(leading)


def _result_sizes(row: Row) -> dict[tuple[Path, int], int]:
    results = ((path, array) for path, array in row.arrays() if path[0] == RESULT)
    return {(path, axis): size for path, array in results for axis, size in enumerate(array.shape)}
