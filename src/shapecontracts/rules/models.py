"""Why a library's model refuses its input: the argument that was passed, and the setting that it contradicts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dims.display import as_tuple, count
from ..findings.candidates import Candidate, Cast, Wrap
from .conversions import dtype_name
from .convolution import layout_for
from .operation import UNTOLD, Cause, Clash, Diagnosis, Operand, Operation, Remedy, proposed
from .proposals import cast, squeezed, unsqueezed, wrapped

RULE = "model-input"
UNEXPLAINED = "shape"  # the rule of a finding that gives the shapes and no cause
CHANNELS = "channels"  # stands for the setting where the library has none
_LENGTHS = ("max_position_embeddings", "n_positions")
_SIDES = ("img_size", "image_size")
_CHANNELS = ("in_chans", "num_channels", "in_channels", CHANNELS)
_RGB = 3


class Inside(NamedTuple):
    """What the rules have made of the operation that has failed in the library. The rule is "" if there was none."""

    rule: str = ""
    clash: Clash = UNTOLD
    dtype: Any = None  # of the tensor at fault
    cast: str = ""  # the code that would mend that


class _Call(NamedTuple):
    model: str
    inputs: dict[str, Operand]
    settings: Mapping[str, Any]
    inside: Inside

    def setting(self, *names: str) -> tuple[str, Any]:
        return next(((name, self.settings[name]) for name in names if name in self.settings), ("", None))

    def refusal(self, message: str, operand: Operand, remedy: Remedy, clash: Clash, setting: str = "") -> Diagnosis:
        """It keeps the rule of the inner operation, if that has one."""
        is_named = self.inside.rule not in ("", UNEXPLAINED)
        causes = [Cause(keyword=setting, remark=f"{setting} is set here")] if setting else []
        rule, clash = (self.inside.rule, self.inside.clash) if is_named else (RULE, clash)
        return Diagnosis(rule, f"{self.model} {message}", (operand,), remedy.also(causes=causes), clash)


def library_model(operation: Operation) -> Diagnosis | None:
    """Its arguments are the model's settings and an Inside; its keywords are the tensors that were passed."""
    call = _Call(operation.title, operation.kwargs, *operation.args)
    for explain in (_wrong_dtype, _token_axes, _too_long, _unknown_ids, _unknown_labels, _image, _contradicted_setting):
        if call.inputs and (diagnosis := explain(call)):
            return diagnosis
    if not call.inside.rule or not call.inputs:
        return None
    shown = tuple(call.inputs.values())[:3]
    listed = " and ".join(f"{name} {as_tuple(operand.shape)}" for name, operand in list(call.inputs.items())[:3])
    reasons = {"input-too-small": ", which is too small for it", "norm-batch": ": training takes more than one sample"}
    message = f"{call.model} cannot take {listed}{reasons.get(call.inside.rule, '')}"
    return Diagnosis(call.inside.rule, message, shown, clash=call.inside.clash)


def _wrong_dtype(call: _Call) -> Diagnosis | None:
    named = [(name, operand) for name, operand in call.inputs.items() if operand.dtype == call.inside.dtype]
    if not call.inside.cast or len(named) != 1:
        return None
    name, operand = named[0]
    message = f"cannot take {name} as {dtype_name(operand.dtype)}"
    return call.refusal(message, operand, proposed(cast(operand, call.inside.cast)), None)


def _token_axes(call: _Call) -> Diagnosis | None:
    ids = call.inputs.get("input_ids")
    if ids is None or not (ids.rank == 1 or (ids.rank == 3 and ids.shape[1] == 1)):
        return None
    if ids.rank == 1:
        fix = unsqueezed(ids, 0, "the batch axis is missing")
    elif ids.site is not None:
        fix = squeezed(ids, 1)
    else:
        fix = Candidate('return_tensors="pt" gives each sample a batch axis: .squeeze(0) each entry in __getitem__')
    message = f"takes an input of (batch, seq), but receives {as_tuple(ids.shape)}"
    return call.refusal(message, ids, proposed(fix), None)


def _too_long(call: _Call) -> Diagnosis | None:
    ids, (setting, most) = call.inputs.get("input_ids"), call.setting(*_LENGTHS)
    has_relative_positions = any("rope" in name or "rotary" in name for name in call.settings)
    if ids is None or ids.rank != 2 or not setting or ids.shape[1] <= most or has_relative_positions:
        return None
    message = f"receives {count(ids.shape[1], 'token')} in input_ids, but {setting}={most}"
    alike = [operand for operand in call.inputs.values() if operand.shape == ids.shape]
    truncate = Candidate(
        f"truncate to {most} tokens, as a tokenizer does with truncation=True, max_length={most}",
        tuple(Wrap(operand.site, f"$x[:, :{most}]") for operand in alike),
        condition="the end of the text can go",
        is_guess=True,
    )
    longer = Candidate(f"{setting}={ids.shape[1]} or more", condition="the model is trained from scratch")
    return call.refusal(message, ids, proposed(truncate, longer), (ids.shape[1], most), setting)


def _unknown_ids(call: _Call) -> Diagnosis | None:
    ids, (setting, size) = call.inputs.get("input_ids"), call.setting("vocab_size")
    if ids is None or not setting or not ids.values or ids.values[-1] < size:
        return None
    fix = Candidate("use the model's own tokenizer, or call model.resize_token_embeddings(len(tokenizer))")
    message = f"receives ids up to {ids.values[-1]} in input_ids, but {setting}={size}"
    return call.refusal(message, ids, proposed(fix), UNTOLD, setting)


def _unknown_labels(call: _Call) -> Diagnosis | None:
    labels, (setting, classes) = call.inputs.get("labels"), call.setting("num_labels")
    if labels is None or not setting or call.inside.rule != "loss-target" or not labels.values:
        return None
    if labels.values[-1] < classes:
        return None
    fix = Candidate(f"pass {setting}= for every class, at least {labels.values[-1] + 1}")
    message = f"receives labels up to {labels.values[-1]}, but {setting}={classes}"
    return call.refusal(message, labels, proposed(fix), UNTOLD, setting)


def _image(call: _Call) -> Diagnosis | None:
    (name, x), (setting, channels) = next(iter(call.inputs.items())), call.setting(*_CHANNELS)
    if not setting or not x.dtype.is_floating_point or x.rank not in (3, 4) or call.settings.get("sides") != 2:
        return None
    if x.rank == 4 and x.shape[1] == channels:
        return _image_size(call, name, x)
    if fixes := layout_for(x, channels, 2):
        message = f"takes an input of (batch, {channels}, h, w), but receives {as_tuple(x.shape)}"
        return call.refusal(message, x, proposed(*fixes), (x.shape[1], channels) if x.rank == 4 else None)
    if x.rank == 3:
        return None
    wanted = f"takes {channels}" if setting == CHANNELS else f"has {setting}={channels}"
    message = f"receives images of {count(x.shape[1], 'channel')}, {as_tuple(x.shape)}, but {wanted}"
    codes = {1: ("$x.expand(-1, 3, -1, -1)", "grey as RGB"), 4: ("$x[:, :3]", "RGBA without its alpha")}
    remedy = Remedy()
    if channels == _RGB and x.shape[1] in codes:
        # A fourth channel may be depth or infrared, which must not be dropped in silence.
        traits: dict[str, Any] = {"condition": "the fourth is alpha", "is_guess": True} if x.shape[1] == 4 else {}
        remedy = proposed(wrapped(x, *codes[x.shape[1]], **traits))
    if setting != CHANNELS:
        remedy = remedy.also(Candidate(f"{setting}={x.shape[1]}", condition="the model is trained from scratch"))
    return call.refusal(message, x, remedy, (x.shape[1], channels), "" if setting == CHANNELS else setting)


def _image_size(call: _Call, name: str, x: Operand) -> Diagnosis | None:
    setting, size = call.setting(*_SIDES)
    sides = size if isinstance(size, tuple) else (size, size)
    if not setting or x.shape[2:] == sides or call.inside.rule not in ("", UNEXPLAINED, "broadcast-size"):
        return None
    message = f"receives images of {x.shape[2]} x {x.shape[3]} in {name}, but {setting}={size}"
    resize = Candidate(f"resize them, as with transforms.Resize({as_tuple(sides)})")
    own = x.shape[2] if x.shape[2] == x.shape[3] else as_tuple(x.shape[2:])
    rebuild = Candidate(f"{setting}={own}", condition="the model is trained from scratch")
    clash = next((own, side) for own, side in zip(x.shape[2:], sides, strict=True) if own != side)
    return call.refusal(message, x, proposed(resize, rebuild), clash, setting)


def _contradicted_setting(call: _Call) -> Diagnosis | None:
    """One of the two sizes that clash is an axis of an input, and the other is a setting."""
    clash = call.inside.clash
    for actual, wanted in (clash, clash[::-1]) if clash and clash != UNTOLD else ():
        axes = [(name, x, x.shape.index(actual, 1)) for name, x in call.inputs.items() if actual in x.shape[1:]]
        settings = [name for name, value in call.settings.items() if value == wanted and _is_a_size(name)]
        if len(axes) == 1 and len(settings) == 1:
            (name, x, axis), setting = axes[0], settings[0]
            message = f"receives {name} {as_tuple(x.shape)}, with {actual} in axis {axis}, but {setting}={wanted}"
            data = Candidate(f"give {name} {wanted} in axis {axis}", condition="its weights are pretrained")
            remedy = proposed(data, Candidate(f"{setting}={actual}", condition="not"))
            return call.refusal(message, x, remedy, clash, setting)
    return None


def _is_a_size(setting: str) -> bool:
    return setting.endswith(("_dim", "_size", "_channels", "_features", "_bins", "d_model", "n_embd"))


def cast_code_in(diagnosis: Diagnosis) -> str:
    changes = (change for fix in (diagnosis.remedy or Remedy()).fixes for change in fix.changes)
    return next((change.code for change in changes if isinstance(change, Cast)), "")
