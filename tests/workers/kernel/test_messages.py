import json
import socket
import struct

from hypothesis import given
from hypothesis import strategies as st

from explore_cluster.base.frames import Channel
from explore_workers.kernel.cell import MAX_HEADER_BYTES, Draft
from explore_workers.kernel.inside.interpreter import reply_frame
from explore_workers.kernel.messages import Done, read_message
from explore_workers.kernel.output import shorten

words = st.text(max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(words, v), max_leaves=5)
tables = st.dictionaries(words, values, max_size=2)
SOUND = json.loads(reply_frame(1, Draft(), [])[0])


@given(
    status=st.sampled_from(["ok", "error", "escalated", "episode_ended", "finished"]),
    attachments=st.lists(st.tuples(words, words, st.binary(max_size=8)), max_size=3),
    events=st.lists(tables, max_size=2),
    state=tables,
    usage=st.dictionaries(words, st.floats(0, 1e300), max_size=2),
)
def test_what_a_cell_produced_reaches_the_owner_unchanged(
    status, attachments, events, state, usage
):
    draft = Draft()
    draft.ending, draft.attachments = (status, None), attachments
    draft.events, draft.state, draft.usage = events, state, usage
    header, body = reply_frame(7, draft, [])

    done = read_message(header, body, 7)

    assert (done.status, done.events, done.state, done.usage) == (status, events, state, usage)
    assert [(each.name, each.media_type, each.data) for each in done.unpack(body)] == attachments
    assert read_message(header, body, 8) is None
    assert read_message(header, body + b"x", 7) is None


@given(st.sampled_from([*SOUND, "other"]), values | st.dictionaries(words, st.floats()))
def test_a_forged_field_is_refused_or_else_is_of_its_type(field, value):
    message = read_message(json.dumps(SOUND | {field: value}).encode(), b"", 1)
    if message is not None:
        # As text, because a NaN in `state` is unequal to itself.
        assert repr(Done.model_validate(SOUND | {field: value})) == repr(message)
        assert message.request == 1
        assert all(0 <= amount < float("inf") for amount in message.usage.values())


@given(st.binary(max_size=64), st.integers(0, 200), st.integers(0, 200))
def test_bytes_spliced_into_a_stream_give_a_reply_a_refusal_or_a_wait(noise, start, length):
    header, body = reply_frame(1, Draft(), [])
    stream = struct.pack("!II", len(header), len(body)) + header + body
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(stream[:start] + noise + stream[start + length :])
        try:
            frame = Channel(ours).receive(0)
        except EOFError:
            frame = None
    message = frame and read_message(*frame, 1)
    assert message is None or (message.request, message.status) == (1, "ok")


def test_a_huge_or_deeply_nested_message_is_refused():
    huge = json.dumps(SOUND | {"error": "x" * MAX_HEADER_BYTES}).encode()
    deep = b'{"kind": "call", "name": "f", "arguments": ' + b"[" * 10**5 + b"]" * 10**5 + b"}"
    assert read_message(huge, b"", 1) is None
    assert read_message(deep, b"", 1) is None


@given(st.text(max_size=200), st.integers(40, 100))
def test_shortened_text_fits_and_keeps_both_ends(text, limit):
    short = shorten(text, limit)
    assert len(short) <= limit
    assert (short[:10], short[-10:]) == (text[:10], text[-10:])
    assert short == text or len(text) > limit
