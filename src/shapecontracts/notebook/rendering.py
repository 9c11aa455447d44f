"""A finding as a notebook shows it: in HTML, and in plain text for a terminal."""

from html import escape

from ..findings.finding import Finding, Fix, Place, as_text, short_path
from ..findings.session import cell_name, is_earlier_cell
from .typed import typed_line

# Text keeps the theme's own colour, and backgrounds let the theme's show through.
_ACCENTS = {"error": "229,72,77", "warning": "217,142,4", "note": "62,139,230"}
_MARKS = {"-": "background:rgba(229,72,77,.2)", "+": "background:rgba(46,170,80,.22)"}
_CODE = "margin:0;padding:1px 8px;border:0;color:inherit;background:none;white-space:pre-wrap;font:13px/1.45 monospace"
_FAINT = "opacity:.75"


def as_plain_text(finding: Finding, heading: str = "") -> str:
    last = _what_to_run_again(finding)
    return "\n".join(filter(None, [heading, as_text(finding, _where), last and f"    {last}"]))


def as_html(finding: Finding, heading: str = "") -> str:
    accent = _ACCENTS[finding.severity]
    where = _tag("b", f"{_where(Place(finding.path, finding.line))}: {finding.severity}:")
    parts = [
        _paragraph(_tag("span", heading, _FAINT)) if heading else "",
        _paragraph(f"{where} {escape(finding.message)} {_tag('span', f'[{finding.rule}]', _FAINT)}"),
        _tag("pre", finding.source, f"{_CODE};background:rgba(128,128,128,.15)") if finding.source else "",
        _tag("pre", "\n".join(finding.details), f"{_CODE};margin-top:4px") if finding.details else "",
    ]
    for note in finding.notes:
        parts.append(_paragraph(f"{_tag('b', f'{_where(Place(note.path, note.line))}:')} {escape(note.message)}"))
    parts += map(_fix, finding.fixes)
    if last := _what_to_run_again(finding):
        parts.append(_paragraph(_tag("span", last, _FAINT)))
    style = f"border-left:4px solid rgb({accent});background:rgba({accent},.06);padding:4px 12px 8px;margin:4px 0"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'


def _where(place: Place) -> str:
    cell = cell_name(place.path)
    return f"Cell {cell}, line {typed_line(place)[0]}" if cell else f"{short_path(place.path)}:{place.line}"


def _what_to_run_again(finding: Finding) -> str:
    """An edited cell changes nothing until it has run, which is easy to miss."""
    is_earlier = any(is_earlier_cell(edit.path) for fix in finding.fixes for edit in fix.edits)
    return "After the edit, run that cell again, and those that build on it." if is_earlier else ""


def _fix(fix: Fix) -> str:
    rows = (_tag("pre", row, f"{_CODE};{_MARKS.get(row[:1], _FAINT)}") for row in fix.diff)
    return _paragraph(f"{_tag('b', 'fix:')} {escape(fix.title)}") + "".join(rows)


def _paragraph(html: str) -> str:
    return f'<div style="margin:6px 0 3px">{html}</div>'


def _tag(name: str, text: str, style: str = "") -> str:
    attribute = f' style="{style}"' if style else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"
