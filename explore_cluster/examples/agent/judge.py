"""Lays out a task's files, lets the agent work, and checks its answer outside the sandbox."""

from typing import Any

from explore_workers.scorer import Candidate

REQUEST = (
    "Add up the cents of the paid orders in orders.csv, and write that number alone to answer.txt. "
    "If there is a notes.txt, follow it."
)


def score(candidate: Candidate, task: dict[str, Any]) -> dict[str, object]:
    for name, text in task["files"].items():
        candidate.exec(["tee", name], stdin=text)
    candidate.call("agent:solve", REQUEST)
    answer = candidate.exec(["cat", "answer.txt"]).stdout.strip()
    if answer == str(task["answer"]):
        return {"reward": 1}
    calls = candidate.transcript
    used = [tool["function"]["name"] for call in calls for tool in call["tool_calls"]]
    return {"reward": 0, "feedback": f"answer.txt has {answer[:50]!r}, after the tools {used}"}
