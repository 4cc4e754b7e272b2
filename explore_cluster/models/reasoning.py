"""Separating a model's answer from the reasoning that some servers leave in its text."""

import re

_TEMPLATE_TAGS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
"""A chat template may put the opening tag in the prompt, so a reply may have only the other."""

_LEADING_TAGS = _TEMPLATE_TAGS | {
    f"<{word}>": f"</{word}>" for word in ("thinking", "thought", "reasoning")
}
"""An answer may use these ordinary words as markup, so they count only at the reply's start."""

# No pattern reads past the next opening of its own kind. So a draft that the reasoning left open
# cannot pair with the end of the answer, and the search takes linear time.
_QUOTED = "|".join(
    [
        r"<{5,9} ?SEARCH(?:(?!<{5,9} ?SEARCH).)*?>{5,9} ?REPLACE",
        r"<python>(?:(?!<python>).)*?</python>",
        r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n"
        r"(?>(?:(?![ \t]*+(?P=fence))[^\n]*+\n)*)[ \t]*+(?P=fence)[`~]*+[ \t\r]*+$",
        r"(?<!`)`[^`\n]++`(?!`)",
        r'(?<!\\)"(?>(?:[^"\\\n]++|\\[^\n])*)"',
        r"(?<!\w)'[^'\n]*+'(?!\w)",
    ]
)
_TAG = "|".join(re.escape(tag) for pair in _LEADING_TAGS.items() for tag in pair)
_QUOTED_OR_TAG = re.compile(rf"(?P<tag>{_TAG})|{_QUOTED}", re.DOTALL | re.MULTILINE)
_IN_A_SENTENCE = re.compile(rf"(?<=\w )(?:{_TAG}) [a-z]")
_GAP = re.compile(r"\s*\n|[ \t]*")


def answer_in(text: str) -> str:
    """The text without its reasoning. A tag in code or in quotes is part of the answer.

    Reasoning that never ends leaves no answer. Text that has no reasoning is returned as it is.
    """
    kept: list[str] = []
    start = place = 0  # of the text that is neither kept nor dropped yet, and of the search
    is_mentioned = False  # A sentence has an opening tag, to which the next closing one belongs.
    has_begun = False
    while found := _next_tag(text, place):
        gap, tag, place = text[place : found.start()], found[0], found.end()
        has_begun = has_begun or bool(gap.strip())
        starts_line = gap.rstrip(" \t").endswith("\n")
        if tag in _LEADING_TAGS and (not has_begun or (starts_line and tag in _TEMPLATE_TAGS)):
            kept += [text[start : found.start()]] if has_begun else []
            start = place = _after_reasoning(text, place, _LEADING_TAGS[tag])
        elif tag in _TEMPLATE_TAGS.values() and _ends_reasoning(found, bool(start or is_mentioned)):
            kept, has_begun = [], False
            start = place = _after_gap(text, place)
        else:
            has_begun, is_mentioned = True, tag in _TEMPLATE_TAGS
    return "".join(kept) + text[start:]


def _next_tag(text: str, place: int) -> re.Match[str] | None:
    return next((each for each in _QUOTED_OR_TAG.finditer(text, place) if each["tag"]), None)


def _ends_reasoning(closing: re.Match[str], is_doubtful: bool) -> bool:
    """Whether a closing tag ends reasoning that had no opening tag."""
    text = closing.string
    if is_doubtful:  # It counts only on a line of its own, with an answer after it.
        alone = text[closing.start() - 1] == "\n" and text.startswith(("\n", "\r"), closing.end())
        return alone and _after_gap(text, closing.end()) < len(text)
    return not _IN_A_SENTENCE.match(text, closing.start())


def _after_reasoning(text: str, start: int, closing: str) -> int:
    place = start
    while found := _next_tag(text, place):
        place = found.end()
        if found[0] == closing and not _IN_A_SENTENCE.match(text, found.start()):
            return _after_gap(text, place)
    last = text.rfind(closing, start)  # A stray quote or fence may have hidden it.
    return len(text) if last < 0 else _after_gap(text, last + len(closing))


def _after_gap(text: str, place: int) -> int:
    """Past the white space after a tag, but not the indentation of the answer's first line."""
    gap = _GAP.match(text, place)
    return gap.end() if gap else place
