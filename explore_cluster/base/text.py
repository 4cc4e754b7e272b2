"""Users' text, made harmless for the place where it is shown."""

import json
import unicodedata

_CONTROLS = (
    *(*range(0x20), *range(0x7F, 0xA0)),
    *(*range(0x2028, 0x202F), *range(0x2066, 0x206A)),  # These break or reverse a line.
    *(0xFFFE, 0xFFFF),  # XML cannot hold these.
)
_SPELT_OUT = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}
_SPELT_OUT_BUT_NEWLINE = _SPELT_OUT | {ord("\n"): "\n"}


def printable(text: str, *, lines: bool = False) -> str:
    """The text with control characters spelt out, so that it cannot drive a terminal."""
    return text.translate(_SPELT_OUT_BUT_NEWLINE if lines else _SPELT_OUT)


def shortened(text: str, width: int) -> str:
    """The text without its middle if it is wider than this, as names often differ at their ends."""
    if any(unicodedata.east_asian_width(char) in "WF" for char in text[:width]):
        width = width * 2 // 3
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def spreadsheet_cell(value: object) -> str:
    """A CSV cell: text that a spreadsheet will not take for a formula, or else JSON."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    risky = value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + value if risky else value


def number(value: float) -> str:
    """A figure for people: whole if it is large or whole, and else to about four digits."""
    whole = abs(value) < 1e15 and (abs(value) >= 999.95 or value == int(value))
    return f"{value:,.0f}" if whole else f"{value:.4g}"


def precise(value: float | None) -> str:
    """A score, where the sixth digit can matter."""
    return "none" if value is None else f"{value:.6g}"


def duration(minutes: float) -> str:
    seconds = round(minutes * 60)
    if 0 < minutes * 60 < 0.1:
        return f"{max(1, round(minutes * 60_000))} ms"
    if seconds < 60:
        return f"{minutes * 60:.1f} s" if seconds < 10 else f"{seconds} s"
    if seconds < 3600:
        return f"{seconds // 60} min {seconds % 60:02} s"
    return f"{seconds // 3600} h {seconds % 3600 // 60:02} min"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
