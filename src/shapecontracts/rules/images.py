"""Images whose channels or sides aren't those that a transform or a batch needs."""

import ast

from ..dims.display import as_tuple, count
from ..findings.candidates import Candidate, Code, Evidence, SetArgument, Wrap
from ..findings.drafts import proposing
from ..findings.finding import Finding, finding_at
from ..findings.sites import Site
from .operation import Sizes
from .proposals import first_argument, wrapped

_RGB = 3


def as_rgb(opened: Site | None) -> Candidate:
    """`opened` is the call of `Image.open`. Whatever the file holds, this gives three channels."""
    return Candidate('open the images with .convert("RGB")', (Wrap(opened, '$x.convert("RGB")'),), is_proven=True)


def wrong_means(
    shape: Sizes,
    means: tuple[object, ...],
    site: Site,
    made_at: Site | None,
    applied_at: Site,
    opened: Site | None = None,
) -> Finding:
    channels = shape[-3]
    message = f"Normalize has {len(means)} means, but the image {as_tuple(shape)} has {count(channels, 'channel')}"
    notes = [(made_at.place(), "it is made here"), (applied_at.place(), "it is applied here")] if made_at else []
    is_meant_as_rgb = len(means) == _RGB and (channels == 4 or len(set(map(repr, means))) > 1)
    own_means = Candidate(
        f"give Normalize {count(channels, 'mean')} and as many stds",
        _first_values(made_at) if channels == 1 else (),
        Evidence.WEAK if is_meant_as_rgb and opened else Evidence.USUAL,
        f"the images are meant to have {count(channels, 'channel')}",
    )
    fixes = [own_means]
    if shape[-1] == len(means) and len(shape) == 3:
        fixes = [wrapped(first_argument(applied_at, shape), "$x.permute(2, 0, 1)", "HWC to CHW")]
    elif len(means) == _RGB and channels in (1, 4):
        fixes.insert(0, as_rgb(opened) if opened else Candidate(as_rgb(None).title, evidence=Evidence.WEAK))
    finding = finding_at(site.span(), "broadcast-size", message, notes=notes)
    return proposing(finding, fixes, (channels, len(means)))


def _first_values(made_at: Site | None) -> tuple[SetArgument, ...]:
    call = made_at.node() if made_at else None
    written = [*call.args, *(keyword.value for keyword in call.keywords)][:2] if isinstance(call, ast.Call) else []
    firsts = [ast.unparse(own.elts[0]) for own in written if isinstance(own, ast.List | ast.Tuple) and own.elts]
    if len(set(firsts)) != 1 and (len(firsts) < 2 or getattr(call, "keywords", None)):
        return ()
    pairs = enumerate(zip(("mean", "std"), firsts, strict=False))
    return tuple(SetArgument(made_at, name, at, Code(f"[{value}]")) for at, (name, value) in pairs)
