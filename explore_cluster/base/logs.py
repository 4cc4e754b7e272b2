"""Structured logs for nodes: one JSON object a line, or readable lines on a terminal."""

import logging
import sys
from collections.abc import Callable

import structlog


def log_to_stderr(scrub: Callable[[str], str], **constants: str) -> None:
    """Render every logger's records, with their `extra` fields, through `scrub`."""

    def finish(_: object, __: str, event: structlog.typing.EventDict) -> structlog.typing.EventDict:
        event.pop("data", None)  # Celery attaches the whole task message under this name.
        return constants | {
            name: scrub(value) if isinstance(value, str) else value for name, value in event.items()
        }

    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.stdlib.add_log_level,
                structlog.stdlib.ExtraAdder(),
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
            ],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                finish,
                structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
                if sys.stderr.isatty()
                else structlog.processors.JSONRenderer(),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    ours = logging.getLogger("explore_cluster")
    ours.setLevel(logging.INFO)
    ours.handlers, ours.propagate = [], True
