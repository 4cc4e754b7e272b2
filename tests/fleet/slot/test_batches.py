"""Tiny units go in batches, and that changes nothing that an adapter or a record can see."""

from collections import Counter

TINY = """
import os, signal, time

class Tiny:
    def __init__(self, odd, trace):
        self.odd, self.trace = odd, trace
        self.log = os.open(f"{trace}/starts", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def list_seed_items(self):
        return [{"item_id": str(n), "family": "ab"[n % 2]} | self.odd.get(str(n), {})
                for n in range(3000)]

    def execute(self, item, fence):
        os.write(self.log, f"{item['item_id']} {fence}\\n".encode())
        match item.get("do"):
            case "raise": raise ValueError
            case "crash": os.kill(os.getpid(), signal.SIGKILL)
            case "hang": time.sleep(3600)
            case "large": return {"data": "x" * 2**21}
            case "keep": return {"artifacts": {"source": __file__}}
            case "wait_for_next":
                while f"\\n{int(item['item_id']) + 1} " not in open(f"{self.trace}/starts").read():
                    time.sleep(0.01)
        return {"observation_keys": [item["item_id"]]}
"""


def test_a_unit_that_misbehaves_in_a_batch_costs_no_other_unit_anything(lab):
    odd = {
        "400": {"do": "raise"},
        "800": {"do": "crash"},
        "1200": {"do": "hang", "timeout_seconds": 1},
        "1600": {"do": "large"},
        "2000": {"do": "keep"},
        "2400": {"do": "wait_for_next"},  # which its batch must give up to the other slot
    }
    lab.write("tiny.py", TINY)
    options = {"odd": odd, "trace": str(lab.trace.folder)}
    lab.experiment([], adapter="tiny:Tiny", adapter_options=options, serialize_families=False)

    lab.run("--local-slots", 2)

    records = lab.records()
    failures = {r["item_id"]: r["execution_status"] for r in records if "adapter_error" in r}
    assert failures == {"400": "adapter_error", "800": "crashed", "1200": "timeout"}
    assert all(r["observation_keys"] == [r["item_id"]] for r in records if r["item_id"] not in odd)
    assert len(records[1600]["data"]) == 2**21
    assert (lab.folder / "run" / records[2000]["artifacts"]["source"]).read_text() == TINY
    starts = [line.split() for line in (lab.trace.folder / "starts").read_text().splitlines()]
    assert Counter(name for name, _ in starts) == {str(n): 1 for n in range(3000)} | {"800": 3}
    fences = {int(fence) for _, fence in starts}
    assert len(fences) == len(starts)
    assert sum(fence + 1 in fences for fence in fences) > 1000, "only a batch has fences in a row"
