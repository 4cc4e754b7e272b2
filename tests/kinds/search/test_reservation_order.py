"""The order in which proposals ask for room under a cap."""

from concurrent.futures import ThreadPoolExecutor

from explore_cluster.kinds.search.reservation_order import ReservationTurn
from explore_cluster.runs.spend.reservations import LimiterAnswer


class AllButTheSecond:
    def __init__(self):
        self.asked = []

    def ask(self, question):
        self.asked.append(question)
        return (
            LimiterAnswer(refusal="the cap" if question == b"2" else None)
            .model_dump_json()
            .encode()
        )


def test_no_proposal_is_paid_for_after_an_earlier_one_is_denied():
    line, turns = AllButTheSecond(), [None]
    for _ in range(3):
        turns.append(ReservationTurn(line, turns[-1]))

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda n: turns[n].ask(b"%d" % n), [3, 2, 1]))

    assert line.asked == [b"1", b"2"]
    refusals = [LimiterAnswer.model_validate_json(each).refusal for each in answers]
    assert refusals == ["the cap", "the cap", None]
