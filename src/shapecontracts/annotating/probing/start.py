"""Finds the replay that all others are changes of."""

from ..reading import loop_counts_in
from ..rows import Seen, outline
from .changes import LENGTH, VALUE, Change, knobs_of
from .fence import Stopped
from .operations import NeedsValues, TooLong
from .reach import Reach
from .replays import Replayer, Trial

_FEW_ROUNDS, _MANY_ROUNDS = 2, 100
_WORTH_SHORTENING = 100  # operations


def first_trial(replayer: Replayer) -> Trial | None:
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
    shortened = _shortened(replayer, Change())
    if any(knob.size > _MANY_ROUNDS for knob in shortened.sizes) and (trial := attempt(shortened)):
        return trial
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
    """With few rounds of its loops: a sampler's steps, or a model's layers and the list that has an item for each."""
    counts = replayer.gathered(loop_counts_in)
    settings = Reach(replayer).of_call(start.is_rebuilt).whole_settings()
    long = [setting for setting in settings if setting.name in counts and setting.value > _FEW_ROUNDS]
    knobs = knobs_of(replayer.sample)
    counting = [knob for knob in knobs if knob.axis == VALUE and knob.path[0] in counts]
    lists = [knob for knob in knobs if knob.axis == LENGTH and knob.size in (setting.value for setting in long)]
    sizes = {knob: min(knob.size, _FEW_ROUNDS) for knob in (*counting, *lists)}
    return start._replace(settings=dict.fromkeys(long, _FEW_ROUNDS)).resized(sizes)


def quicker_trial(replayer: Replayer, slow: Trial) -> Trial | None:
    """Two rounds show as much as thirty. Fewer layers only do if the call has the same shapes with them."""
    change = _shortened(replayer, slow.change)
    if slow.operations < _WORTH_SHORTENING or change == slow.change:
        return None
    has_fewer_rounds = any(knob.axis == VALUE and size < knob.size for knob, size in change.sizes.items())

    def is_as_good(trial: Trial) -> bool:
        is_alike = set(trial.row.arrays()) == set(slow.row.arrays())
        has_its_ranks = _ranks(trial.row.result) == _ranks(slow.row.result)
        return 2 * trial.operations < slow.operations and (is_alike or (has_fewer_rounds and has_its_ranks))

    return replayer.first_working([change], is_as_good)


def rebuilt_trial(replayer: Replayer, first: Trial) -> Trial | None:
    """None unless the constructor gives the object as it was called: the program may have replaced a head since."""
    if replayer.construction(replayer.sample.owner) is None:
        return None
    return replayer.first_working([first.change._replace(is_rebuilt=True)], lambda trial: trial.row == first.row)
