import re
from importlib.resources import files

from explore_cluster.fleet.store.script import script_for

SOURCE = "".join(
    f.read_text("utf-8") for f in (files("explore_cluster") / "fleet/store/lua").iterdir()
)


def defined(text):
    return set(re.findall(r"(?m)^(?:local function |function |(?=ops\.\w+ = ))([\w.]+)", text))


def test_each_operation_is_sent_with_every_function_that_its_script_calls():
    everything, sent = defined(SOURCE), set()
    for operation in (name for name in everything if name.startswith("ops.")):
        text = script_for(operation.removeprefix("ops.")).text
        called = everything.intersection(re.findall(r"([\w.]+)\(", text))
        assert called | {operation} <= defined(text)
        sent |= defined(text)

    assert sent == everything


def test_a_begin_is_sent_without_the_dispatcher():
    assert "dispatch" in defined(script_for("commit").text) - defined(script_for("begin").text)
