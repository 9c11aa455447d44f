"""Follows a size through the replays of one call. What changes together in all of them is one and the same."""

import collections
from dataclasses import dataclass, field
from typing import NamedTuple

from ..probing.onlooker import Label, Source
from ..probing.study import Study
from ..rows import FunctionId, Number, Path

Course = dict[int, int]  # a size in each trial that has it


class Spot(NamedTuple):
    function: FunctionId
    path: Path
    position: int
    rank: int


@dataclass
class Thread:
    course: Course
    spots: list[Spot] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def runs_with(self, course: Course) -> bool:
        shared = [trial for trial in course if trial in self.course]
        return len({course[trial] for trial in shared}) > 1 and all(self.course[at] == course[at] for at in shared)


def _courses(study: Study) -> tuple[dict[tuple[Spot, int], Course], dict[Label, Course]]:
    """That of each spot, by the number of its function's call, and that of each label."""
    spots: dict[tuple[Spot, int], Course] = collections.defaultdict(dict)
    labels: dict[Label, Course] = collections.defaultdict(dict)
    for at, trial in enumerate(study.trials):
        for setting in study.settings:
            if type(size := trial.change.settings.get(setting, setting.value)) is int:
                labels[Label(Source.SETTING, setting.name, study.function, setting.value)][at] = size
        outermost_first = sorted(trial.rows.items(), key=lambda call: call[0] != (study.function, 0))
        for (function, number), row in outermost_first:
            for path, array in row.arrays():
                for position, size in enumerate(array.shape):
                    spots[Spot(function, path, position, len(array.shape)), number].setdefault(at, size)
            for name, seen in row.arguments:
                if isinstance(seen, Number):
                    labels[Label(Source.SETTING, name, function, number)][at] = seen.value
        for label, size in trial.labels.items():
            labels[label][at] = size
    return spots, labels


def threads_of(study: Study) -> list[Thread]:
    spots, labels = _courses(study)
    settings = {(study.function, setting.name) for setting in study.settings}
    threads: list[Thread] = []
    for (spot, _), course in spots.items():
        if thread := next((thread for thread in threads if thread.runs_with(course)), None):
            thread.spots.append(spot)
        elif len(set(course.values())) > 1:
            threads.append(Thread(course, [spot]))
    for label, course in labels.items():
        # A size that follows a setting is that setting's, even if it can also change by itself.
        where_changed = {at: size for at, size in course.items() if at == study.base or size != course.get(0)}
        is_setting = label.source is Source.SETTING and (label.function, label.name) in settings
        for thread in threads:
            if thread.runs_with(where_changed if is_setting else course):
                thread.labels.append(label)
    return threads
