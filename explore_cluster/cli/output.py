"""What commands print, where, and with which exit status."""

import contextlib
import errno
import functools
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

import typer

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.text import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

INTERRUPTED = 130
_WIDTH_OF_A_FILE = 200
_CAUSES: dict[object, str] = {
    InputError.exit_status: "the command line is wrong; see standard error",
    INTERRUPTED: "interrupted",
}


class _Streams:
    json: TextIO | None = None
    """With `--json`, the true standard output. Descriptor 1 then leads to standard error."""
    answered = False
    """Whether the result has been printed, or has been left to a detached child to print."""


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class _Terminal(io.FileIO):
    """Drops what is written once the terminal is closed, which may be before SIGHUP arrives."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return len(content)


@contextlib.contextmanager
def one_document(arguments: list[str]) -> Iterator[None]:
    """With `--json`, print a document even if the command ends before it has a result."""
    try:
        yield
    except BaseException as ending:
        status = ending.code if isinstance(ending, SystemExit) else 1
        if status and "--json" in arguments and not _Streams.answered:
            cause = _CAUSES.get(status, "the command failed; see standard error")
            print(json.dumps({"ok": False, "error": cause}), file=_Streams.json, flush=True)
        raise


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command plain messages in place of tracebacks, and the documented exit statuses."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        _prepare(as_json=given.get("as_json", False))
        try:
            command(**given)
            sys.stdout.flush()
        except BrokenPipeError:  # as in `export | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        except (ExploreClusterError, OSError) as error:
            say(f"Error: {error}")
            if _Streams.json and not _Streams.answered:
                emit({"ok": False, "error": str(error)})
            raise typer.Exit(getattr(error, "exit_status", 1)) from None
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None

    return run


def say(message: str) -> None:
    """Tell the user something that is not the command's result."""
    print(printable(message, lines=True), file=sys.stderr, flush=True)


def emit(document: object, parts: Iterable["RenderableType | str"] = ()) -> None:
    """Print a command's result: the document with `--json`, and else the parts."""
    from pydantic_core import to_json

    if _Streams.json:
        valid = json.loads(to_json(document, inf_nan_mode="null"))  # JSON has no NaN.
        print(json.dumps(valid), file=_Streams.json, flush=True)
        _Streams.answered = True
        return
    from rich.text import Text

    shown = console()
    for part in parts:
        text = Text(printable(part, lines=True)) if isinstance(part, str) else part
        shown.print(text, soft_wrap=isinstance(text, Text))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, width=None if terminal else _WIDTH_OF_A_FILE)


def release_streams(log: TextIO) -> None:
    """Send all further output to a file, so that a caller that waits on our pipes can return."""
    sys.stdout.flush()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)
    if _Streams.json:  # A log is for people, so the result goes there as tables.
        _Streams.json.close()
        _Streams.json = None


def leave_result_to_child() -> None:
    _Streams.answered = True


def _prepare(*, as_json: bool) -> None:
    if sys.stdout and sys.stdout.isatty():
        sys.stdout = _open_terminal(sys.stdout.fileno(), sys.stdout.encoding)
    if sys.stderr and sys.stderr.isatty():
        sys.stderr = _open_terminal(sys.stderr.fileno(), sys.stderr.encoding)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if as_json:  # An adapter may print, from Python or from C.
        original = os.dup(1)
        _Streams.json = _open_terminal(original) if os.isatty(1) else os.fdopen(original, "w")
        os.dup2(2, 1)
    ours = logging.getLogger("explore_cluster")
    ours.setLevel(logging.INFO)
    ours.handlers, ours.propagate = [_Notices()], False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # and not under nohup
        signal.signal(signal.SIGHUP, _on_hangup)


def _open_terminal(descriptor: int, encoding: str = "utf-8") -> TextIO:
    terminal = io.BufferedWriter(_Terminal(descriptor, "w", closefd=False))
    return io.TextIOWrapper(terminal, encoding, "backslashreplace", line_buffering=True)


def _on_hangup(*_: object) -> None:
    # The shell and the kernel each send a SIGHUP, and the second must not cut the clean-up short.
    signal.signal(signal.SIGHUP, lambda *_: None)
    raise KeyboardInterrupt
