"""Reading the files that people write, with errors that name the file, the field and the cure."""

import contextlib
import difflib
import io
import json
import logging
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date, time
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from explore_cluster.base.errors import InputError, encodable

MAX_FILE_MIB = 16
MAX_DEPTH = 64
_MAX_PROBLEMS_SHOWN = 8
_LONGEST_NAME = 200  # in a message
_QUOTED = 50  # characters on each side of a syntax error

_TOML_TEXT = re.compile(
    r'"""(?>(?:[^"\\]++|\\.|"(?!""))*)"{0,5}|"(?>(?:[^"\\\n]++|\\.)*)"?'
    r"|'''(?>(?:[^']++|'(?!''))*)'{0,5}|'[^'\n]*+'?"
    r"|#[^\n]*",
    re.DOTALL,
)
_DEEP_NAME = re.compile(rf"(?:\.[^.,=\n]*+){{{MAX_DEPTH}}}")
_STEP = r"""\s*+(?:"([^"]*)"|'([^']*)'|([^][.="'\n]++))\s*+"""
# Not possessive: Python 3.11.2, as in Debian 12, keeps what a failed repeat of such a group took.
_ASSIGNMENT = re.compile(rf"(?P<name>(?:{_STEP}\.)*{_STEP})=(?P<value>.*)", re.DOTALL)
# As text, each of these would reach an adapter as a true value.
_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_TOO_DEEP = f"nested too deeply; the limit is {MAX_DEPTH} levels"

Model = TypeVar("Model", bound=BaseModel)

log = logging.getLogger(__name__)


class Options(BaseModel):
    """A table in a user's file. Types are strict, and an unknown name gets a suggestion."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest(cls, fields: Any) -> Any:
        for name in fields if isinstance(fields, Mapping) else ():
            if name not in cls.model_fields:
                hint = suggest(str(name), cls.model_fields)
                context = {"name": str(name), "hint": hint}
                raise PydanticCustomError("unknown_option", "unknown option; {hint}", context)
        return fields


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or the choices."""
    choices = list(known)
    if near := difflib.get_close_matches(word[:_LONGEST_NAME].lower(), choices, n=1):
        return f'did you mean "{near[0]}"?'
    return f"choose from: {', '.join(choices[:20])}" if choices else "there are none"


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return _parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {_syntax_problem(error, text)}") from None


def read_json(path: Path) -> Any:
    text = _read_text(path)
    if not text.strip():
        raise InputError(f"{path}: the file is empty; write JSON in it")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {_syntax_problem(error, text)}") from None


def read_json_lines(path: Path) -> list[Any]:
    values = []
    for number, line in enumerate(_read_text(path).split("\n"), 1):
        try:
            values += [json.loads(line, object_pairs_hook=_without_repeats)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            problem = _syntax_problem(error, line).replace("line 1 ", "")
            raise InputError(f"{path}: line {number} is not valid JSON: {problem}") from None
    return values


def read_yaml(path: Path) -> Any:
    import yaml

    try:
        return yaml.safe_load(_read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser would quote the line, which may hold a key.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f" in line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}: not valid YAML{where}: {problem or error}; correct it") from None


def validate(model: type[Model], fields: object, source: object) -> Model:
    """Check a user's fields against a model. `source` says where they came from."""
    if _is_too_deep(fields):
        raise InputError(f"{source}: its tables or lists are {_TOO_DEEP}")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        lines = problems(error, model)
        raise InputError("\n".join(f"{source}: {line}" for line in lines)) from None


def problems(error: ValidationError, model: type[BaseModel] = Options) -> list[str]:
    """One line for each of the first few things that a model refused."""
    return [_problem(details, model) for details in error.errors()[:_MAX_PROBLEMS_SHOWN]]


def apply_override(fields: dict[str, Any], assignment: str) -> None:
    """Apply one `a.b=value`. The value is read as TOML or JSON, or else taken as text."""
    source = f"--set {encodable(assignment):.200}"
    if encodable(assignment) != assignment:
        raise InputError(f"{source}: not UTF-8 text; check the terminal's encoding")
    if not (parts := _ASSIGNMENT.fullmatch(assignment)):
        raise InputError(f"{source}: write it as name=value, like arms.a.max_epochs=5")
    steps = re.findall(_STEP, parts["name"])
    *tables, last = (double or single or bare.strip() for double, single, bare in steps)
    value = _override_value(parts["value"].strip(), source)
    for step in tables:
        if step not in fields:
            beside = [name for name, other in fields.items() if isinstance(other, dict)]
            for near in difflib.get_close_matches(step, beside, n=1):
                log.warning('%s adds a new table, "%s"; did you mean "%s"?', source, step, near)
        fields = fields.setdefault(step, {})
        if not isinstance(fields, dict):
            raise InputError(f"{source}: {step} is a value, not a table; set {step}=…")
    fields[last] = value


def _override_value(text: str, source: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[-+]?\.\d+", text):
        return float(text)
    with contextlib.suppress(ValueError, RecursionError):
        # In braces, so that what follows a # is not dropped as a comment.
        (table,) = _parse_toml(f"table = {{value = {text}}}").values()
        (value,) = table.values()
        return text if isinstance(value, date | time) else value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=_without_repeats)
    if text.startswith(("[", "{")):  # Most likely, the shell has taken its quotation marks.
        raise InputError(
            f"{source}: not a valid list or table; keep the quotation marks from the shell, "
            """like 'name=["a", "b"]', or for text 'name="[a]"'"""
        )
    return text


def _parse_toml(text: str) -> dict[str, Any]:
    # The parser takes time and memory by the square of the number of dots in a name.
    if _DEEP_NAME.search(_TOML_TEXT.sub("", text)):
        raise ValueError(f"a dotted name is {_TOO_DEEP}")
    return tomllib.loads(text)


def _is_too_deep(value: object) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        # By identity, because YAML's aliases can name one list a billion times.
        level = list({id(v): v for v in inner if isinstance(v, dict | list)}.values())
    return bool(level)


def _read_text(path: Path) -> str:
    limit = MAX_FILE_MIB * 2**20
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)  # A pipe has no size to ask for.
        if len(content) > limit:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_MIB} MiB; trim it")
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder; name a file in it") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; {_path_hint(path)}") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is no path; remove its control characters") from None


def _path_hint(path: Path) -> str:
    with contextlib.suppress(OSError):
        beside = [entry.name for entry in path.parent.iterdir()]
        if path.name not in beside:
            for near in difflib.get_close_matches(path.name, beside, n=1, cutoff=0.85):
                return f'check the path; did you mean "{near}"?'
    return "check the path"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's reader would keep the last value of a repeated name, and drop the rest in silence."""
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f'"{name:.80}" stands twice in one object')
    return fields


def _syntax_problem(error: Exception, text: str) -> str:
    """A parser's complaint, with the text near the place that it names."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply; correct it"
    near, remedy = "", "correct it"
    if place := re.search(r"line (\d+),? column (\d+)(\)| \(char \d+\))$", str(error)):
        line, start = text.split("\n")[int(place[1]) - 1], max(0, int(place[2]) - _QUOTED)
        near = line[start : start + 2 * _QUOTED].strip()
        # Pasted text brings spaces and quotation marks that look like the right ones.
        if not (found := line[int(place[2]) - 1 : int(place[2])]).isascii():
            remedy = f"replace or quote the {unicodedata.name(found, ascii(found)).lower()} there"
    return f"{error}; {remedy}" + (f"\n    {near}" if near else "")


def _problem(details: ErrorDetails, model: type[BaseModel]) -> str:
    where = [step for step in details["loc"] if step != "[key]"]
    given = details["input"]
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    match details["type"]:
        case "unknown_option":
            if home := _home_of(details["ctx"]["name"], model, inside_table=bool(where)):
                guess = f"{message} Or" if message.endswith("?") else "unknown option here;"
                message = f"{guess} move it {home}"
            where.append(details["ctx"]["name"])
        case "missing":
            beside = [str(name) for name in given] if isinstance(given, dict) else []
            near = difflib.get_close_matches(str(where[-1]), beside, n=1, cutoff=0.85)
            message = "this is required; " + (f'rename "{near[0]}"' if near else "add it")
        case "int_type" | "float_type" if isinstance(given, str) and _NUMBER.fullmatch(given):
            message += f", not {given!r:.60}; remove the quotation marks"
        case "model_type" | "dict_type":
            message = f"should be a table of names and values, not {given!r:.60}"
        case "string_type" | "invalid-json-value" if isinstance(given, int | float | date | time):
            message = f'should be text, not {given}; put it in quotation marks: "{given}"'
        case "value_error":
            pass
        case _:
            message += f", not {given!r:.60}"
    field = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:_LONGEST_NAME]}" for s in where)
    return f"{field.removeprefix('.')}: {message}" if field else message


def _home_of(name: str, model: type[BaseModel], *, inside_table: bool) -> str | None:
    """Where an option belongs that stands in the wrong table."""
    if inside_table:
        return "to the top, above the first [table]" if name in model.model_fields else None
    homes = [
        f"under [{table}]" if each is field.annotation else f"under [{table}.NAME]"
        for table, field in model.model_fields.items()
        for each in (field.annotation, *get_args(field.annotation)[1:])
        if name in getattr(each, "model_fields", ())
    ]
    return " or ".join(homes)
