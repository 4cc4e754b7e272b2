"""The limiter and its journal, on a real disk."""

import contextlib
import errno
import threading
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster import DamagedRunError, ExploreClusterError
from explore_cluster.fleet.protocol.units import Sender
from explore_cluster.runs.caps import Tokens
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.spend.reservations import (
    Account,
    LimiterAnswer,
    Reservation,
    Reserver,
    Settlement,
    SpendExhausted,
)
from tests.support.limiter import cost_in, journal_of, limiter_in
from tests.support.waiting import wait_for

YES = LimiterAnswer()


def grant(attempt):
    return Sender(unit=f"unit-{attempt}", token="1")


def ask(books, attempt, cost="1", *, tokens=100, track="", kind="agent"):
    """As a unit asks. Returns the answers that are due, to it or to others."""
    wanted = Reservation(
        attempt=attempt,
        account=Account(track=track),
        kind=kind,
        model="main",
        tokens=tokens,
        cost_usd=cost,
    )
    return books.serve([(wanted, grant(attempt))], [], [])


def settle(books, attempt, cost="0.25"):
    used = Tokens(input=10, output=5)
    return books.serve(
        [], [Settlement(attempt=attempt, ending="answered", tokens=used, cost_usd=cost)], []
    )


def die(books, attempt):
    return books.serve([], [], [grant(attempt)])


def test_a_reservation_waits_for_open_ones_and_is_denied_only_if_it_still_does_not_fit(tmp_path):
    books = limiter_in(tmp_path, max_cost_usd=2.0)
    assert ask(books, "a") | ask(books, "b") == {"a": YES, "b": YES}
    assert ask(books, "c") == ask(books, "d") == settle(books, "a") == {}

    assert settle(books, "b") == {"c": YES}
    assert books.exhausted() is None
    denial = "the run reached its cap, max_cost_usd = 2.0"
    assert die(books, "c") == {"d": LimiterAnswer(refusal=denial)}
    assert books.exhausted() == denial


def test_money_is_decimal_so_three_dimes_fit_thirty_cents(tmp_path):
    books = limiter_in(tmp_path, max_cost_usd=0.3)

    assert [ask(books, name, "0.1") for name in "abcd"] == [{"a": YES}, {"b": YES}, {"c": YES}, {}]


def test_a_large_reservation_is_not_overtaken_but_holds_up_no_other_arm(tmp_path):
    books = limiter_in(tmp_path, tracks={"x": {"max_tokens": 1000}})
    ask(books, "first", track="x")

    assert (
        ask(books, "large", tokens=950, track="x") == ask(books, "small", tokens=1, track="x") == {}
    )
    assert ask(books, "other", track="y") == {"other": YES}
    assert settle(books, "first") == {"large": YES, "small": YES}


@pytest.mark.parametrize(
    ("caps", "cost", "granted"),
    [
        ({"max_calls": 3}, "1", 3),
        ({"max_calls": 0}, "1", 0),
        ({"max_calls_by_kind": {"agent": 2}}, "1", 2),
        ({"max_calls_by_kind": {"judge": 2}}, "1", 6),
        ({"max_tokens": 499}, "1", 4),
        ({"max_cost_usd": 100.0}, None, 0),
        ({"max_unpriced_calls": 2}, "1", 2),
        ({"max_unpriced_calls": 0}, "1", 1),
        ({"max_unpriced_calls": 0}, None, 0),
    ],
)
def test_each_cap_counts_calls_that_were_lost(tmp_path, caps, cost, granted):
    books = limiter_in(tmp_path, **caps)

    answers = [(ask(books, name, cost)[name], die(books, name))[0] for name in "abcdef"]

    assert answers.count(YES) == books.spend().unpriced_calls == granted


def test_once_a_provider_bills_more_than_the_worst_case_more_is_reserved(tmp_path):
    books = limiter_in(tmp_path, max_cost_usd=10.0)
    ask(books, "a"), ask(books, "b"), settle(books, "a", "3"), settle(books, "b", "3")

    books = limiter_in(tmp_path, max_cost_usd=10.0)

    assert (ask(books, "c"), ask(books, "d")) == ({"c": YES}, {})
    assert settle(books, "c", "3")["d"].refusal
    assert (books.spend().cost_usd, books.spend().reserved_usd) == (9, 0)


def test_past_its_minutes_a_track_is_granted_nothing(tmp_path):
    clock = Clock(0, {"x": 59})
    books = limiter_in(tmp_path, tracks={"x": {"max_minutes": 1.0}}, clock=clock)
    assert ask(books, "a", track="x") == {"a": YES}

    clock.put("x", 60)

    assert ask(books, "b", track="x")["b"].refusal == "x reached its cap, max_minutes = 1"
    assert (books.exhausted(), books.exhausted("y")) == (None, None)


def test_a_message_that_comes_again_counts_once(tmp_path):
    books = limiter_in(tmp_path, max_calls=1)
    for _ in range(2):
        assert ask(books, "a") == {"a": YES}
        books.count_cells("candidate-0001", Account(), 12)
    for _ in range(2):
        settle(books, "a")
        die(books, "a")
        books = limiter_in(tmp_path, max_calls=1)
        books.count_cells("candidate-0001", Account(), 12)

    spend = books.spend()
    assert (spend.calls, spend.cost_usd, spend.unpriced_calls, spend.scoring_cells) == (
        1,
        0.25,
        0,
        12,
    )
    assert len(journal_of(tmp_path)) == 3


def test_an_abandoned_attempt_is_charged_once_however_many_resumes_follow(tmp_path):
    books = limiter_in(tmp_path)
    ask(books, "on a node")
    own = Reservation(account=Account(), kind="proposal", model="m", tokens=7, cost_usd=2)
    books.ask(own.model_dump_json().encode())

    assert limiter_in(tmp_path).spend().open_calls == 1  # The node's may yet settle.
    for _ in range(3):
        books = limiter_in(tmp_path)
        die(books, "on a node")
        settle(books, "on a node")
        spend = books.spend()
        assert (spend.calls, spend.unpriced_calls, spend.open_calls) == (2, 2, 0)
        assert (spend.cost_usd, spend.reserved_usd, spend.reserved_tokens) == (0, 3, 107)


def test_a_denial_outlasts_a_resume_until_the_cap_is_raised(tmp_path):
    ask(limiter_in(tmp_path, max_cost_usd=0.5), "a")

    assert limiter_in(tmp_path, max_cost_usd=0.9).exhausted()
    assert limiter_in(tmp_path, max_cost_usd=1.0).exhausted() is None


@pytest.fixture
def lines(tmp_path):
    """The journal of a call that settled and of one that was abandoned."""
    books = limiter_in(tmp_path)
    ask(books, "a"), settle(books, "a"), ask(books, "b", track="é"), die(books, "b")
    return (tmp_path / "accounting.jsonl").read_bytes().splitlines(keepends=True)


def test_a_journal_cut_at_any_byte_is_repaired_unless_the_manifest_counted_more(tmp_path, lines):
    path, whole = tmp_path / "accounting.jsonl", b"".join(lines)
    for length in range(len(lines[0]), len(whole) + 1):
        path.write_bytes(cut := whole[:length])
        kept = cut.count(b"\n")

        with pytest.raises(DamagedRunError, match=f"accounting.jsonl has {kept} whole entries"):
            limiter_in(tmp_path, counted=kept + 1)
        assert path.read_bytes() == cut

        spend = limiter_in(tmp_path, counted=kept).spend()
        assert path.read_bytes() == b"".join(lines[:kept])
        assert (spend.calls, spend.open_calls) == divmod(kept, 2)


def test_a_repaired_journal_takes_new_entries(tmp_path, lines):
    (tmp_path / "accounting.jsonl").write_bytes(b"".join(lines)[:-1] + b"\0" * 100)

    die(limiter_in(tmp_path, counted=3), "b")

    assert limiter_in(tmp_path, counted=4).spend().unpriced_calls == 1


def test_any_changed_byte_is_refused_even_beyond_the_manifests_count(tmp_path, lines):
    path, whole = tmp_path / "accounting.jsonl", b"".join(lines)
    for place in range(len(whole) - len(lines[-1]) - len(lines[-2]), len(whole) - 1):
        path.write_bytes(spoilt := whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])

        with pytest.raises(DamagedRunError, match=r"is damaged in line [34]"):
            limiter_in(tmp_path)
        assert path.read_bytes() == spoilt


def test_a_missing_line_or_file_is_refused_and_a_repeated_line_counts_once(tmp_path, lines):
    path = tmp_path / "accounting.jsonl"
    path.write_bytes(b"".join([*lines, lines[1]]))
    assert limiter_in(tmp_path, counted=4).spend().cost_usd == 0.25

    path.write_bytes(b"".join([lines[0], *lines[2:]]))
    with pytest.raises(DamagedRunError, match="lacks an entry before line 2"):
        limiter_in(tmp_path)

    path.unlink()
    with pytest.raises(DamagedRunError, match="is missing"):
        limiter_in(tmp_path, counted=1)


def test_what_could_not_be_written_is_never_granted(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    books = limiter_in(tmp_path)
    ask(books, "a")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail)
        with pytest.raises(OSError, match="No space"):
            ask(books, "b")

    for again in (lambda: ask(books, "b"), books.check):
        with pytest.raises(OSError, match="No space"):
            again()


def test_threads_of_the_coordinator_use_a_cap_up_and_never_pass_it(tmp_path):
    books, open_now, most = limiter_in(tmp_path, max_cost_usd=5.0), [], []

    def spend_it():
        with contextlib.suppress(SpendExhausted):
            while True:
                with Reserver(books, Account()).attempt(
                    "main", "proposal", 1, Decimal(1)
                ) as closing:
                    open_now.append(1)
                    most.append(len(open_now))
                    closing.ending, closing.cost_usd = "answered", Decimal("0.1")
                    open_now.pop()

    threads = [threading.Thread(target=spend_it) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert cost_in(journal_of(tmp_path)) == Decimal("4.1")
    assert max(most) <= 5


def test_a_thread_that_waits_is_let_go_when_the_run_ends(tmp_path):
    books, raised = limiter_in(tmp_path, max_cost_usd=1.0), []
    ask(books, "a")

    def wait():
        with pytest.raises(ExploreClusterError) as error:
            Reserver(books, Account()).attempt("main", "proposal", 1, Decimal(1)).__enter__()
        raised.append(str(error.value))

    threading.Thread(target=wait).start()
    books.close(for_good=True)

    assert wait_for(lambda: raised, "the thread") == ["the run has ended, so no model is called"]
    assert books.spend().unpriced_calls == 1


EVENTS = st.tuples(
    st.sampled_from(["ask", "ask", "ask", "settle", "settle", "die", "resume"]),
    st.sampled_from("abcdefgh"),
)


@settings(max_examples=40)
@given(st.lists(EVENTS, min_size=10, max_size=40))
def test_in_any_order_of_events_what_was_granted_could_not_pass_a_cap(tmp_path_factory, events):
    folder, caps = tmp_path_factory.mktemp("books"), {"x": {"max_cost_usd": 2.0}}
    books, liable = limiter_in(folder, tracks=caps, max_cost_usd=3.5), {}
    for event, name in events:
        if event == "resume":
            books = limiter_in(folder, tracks=caps, max_cost_usd=3.5)
            continue
        if event == "ask":
            answers = ask(books, name, track="x" if name < "e" else "y")
        elif event == "die":
            answers = die(books, name)
        else:
            answers = settle(books, name)
            liable |= {name: 0.25} if name in liable else {}
        liable = {attempt: 1 for attempt, answer in answers.items() if answer == YES} | liable

        assert sum(liable.values()) <= books.spend().cost_usd + books.spend().reserved_usd <= 3.5
        assert sum(cost for attempt, cost in liable.items() if attempt < "e") <= 2
