"""Whatever a model or its server says, reading it gives what was meant, or nothing."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster.models.completion import Completion
from explore_workers.robot.episode.replies import read_tag

TAGS = ["python", "verify", "finish"]
PIECES = [*(f"<{slash}{tag}>" for tag in [*TAGS, "think"] for slash in ("", "/")), "<finish/>"]
prose = st.text(st.characters(exclude_characters="<"), max_size=12)
lines = st.lists(st.from_regex(r"[a-zé(][ -;=-_]{0,8}\)", fullmatch=True), min_size=1, max_size=3)
jumble = st.lists(st.sampled_from([*PIECES, "```", "\n", "a", " "]), max_size=10).map("".join)
deltas = st.lists(st.text(max_size=6), min_size=1, max_size=4)


@settings(max_examples=60)
@given(prose, st.sampled_from(TAGS), lines, st.booleans(), jumble)
def test_the_first_whole_tag_is_read_whatever_surrounds_it(before, tag, code, fenced, after):
    inside = "\n".join(f"  {line}" for line in code)
    inside = f"```python\n{inside}\n```" if fenced else inside

    assert read_tag(f"{before}<{tag}>\n{inside}\n</{tag}>{after}") == (tag, "\n".join(code))


@settings(max_examples=60)
@given(prose, lines, st.integers(1, 60))
def test_no_part_of_a_program_that_was_cut_short_is_run(before, code, lost):
    reply = f"{before}<python>" + "\n".join(code) + "</python>"

    assert read_tag(reply[:-lost]) == (None, "")


@settings(max_examples=200)
@given(jumble)
def test_a_jumble_of_tags_gives_a_program_only_from_between_its_two_tags(reply):
    tag, content = read_tag(reply)

    if tag == "python":
        between = reply.partition("<python>")[2].rpartition("</python>")
        assert between[1]
        assert "".join(content.split()) in "".join(between[0].split())


def stream_of(texts, newline):
    events = [{"choices": [{"delta": {"content": text}}]} for text in texts]
    events.append({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    events.append({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}})
    data = [*(json.dumps(event, ensure_ascii=False) for event in events), "[DONE]"]
    return "".join(f": alive{newline}data: {each}{newline * 2}" for each in data).encode()


@settings(max_examples=40)
@given(deltas, st.sampled_from(["\n", "\r\n"]), st.data())
def test_a_stream_cut_at_any_byte_has_a_finish_reason_only_with_all_its_text(texts, newline, data):
    body = stream_of(texts, newline)

    whole = Completion.read(body)
    part = Completion.read(body[: data.draw(st.integers(0, len(body)))])

    assert (whole.text, whole.finish_reason) == ("".join(texts), "stop")
    assert whole.usage.tokens().output == 2
    assert whole.text.startswith(part.text)
    assert part.finish_reason is None or part.text == whole.text
