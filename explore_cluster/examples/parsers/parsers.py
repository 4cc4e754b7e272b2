"""Fuzz Python's own parsers: mutate their inputs, and see which branches of them that reaches."""

import ast
import functools
import importlib.util
import json
import random
import re
import string
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

Fields = dict[str, Any]

# For each family: its module, how to parse a text with it, and the errors by which it refuses one.
PARSERS: dict[str, tuple[str, Callable[[Any, str], object], Callable[[Any], Any]]] = {
    "toml": ("tomllib._parser", lambda m, text: m.loads(text), lambda m: m.TOMLDecodeError),
    "regex": ("re._parser", lambda m, text: m.parse(text), lambda m: m.error),
    "html": ("html.parser", lambda m, text: m.HTMLParser().feed(text), lambda m: ()),
    "email": (
        "email._header_value_parser",
        lambda m, text: m.get_address_list(text),
        lambda m: m.errors.HeaderParseError,
    ),
    "ini": (
        "configparser",
        lambda m, text: m.RawConfigParser().read_string(text),
        lambda m: m.Error,
    ),
    "shell": ("shlex", lambda m, text: m.split(text, comments=True), lambda m: ValueError),
    "cookie": ("http.cookies", lambda m, text: m.SimpleCookie(text), lambda m: m.CookieError),
}
# For each family: the texts to start from, and the tokens to mutate them with.
LANGUAGES = json.loads(Path(__file__).with_name("seeds.json").read_text(encoding="utf-8"))
LONGEST_TEXT, MUTANTS_PER_ITEM = 256, 24


class Parsers:
    def __init__(self, mutants_per_item: int = MUTANTS_PER_ITEM) -> None:
        self.mutants_per_item = mutants_per_item
        self.targets = {family: target_of(family) for family in PARSERS}

    def list_seed_items(self) -> list[Fields]:
        return [
            {"item_id": f"{family}-{number}", "family": family, "text": text}
            for family, language in LANGUAGES.items()
            for number, text in enumerate(language["seeds"], 1)
        ]

    def compile_variant(self, spec: Fields, seed_item: Fields) -> Fields:
        """A spec's `ops` are texts to append to the seed."""
        return {"item_id": spec["spec_id"], "text": seed_item["text"] + "".join(spec["ops"])}

    def execute(self, item: Fields, *, seed: int) -> list[Fields]:
        with warnings.catch_warnings(action="ignore"):
            return self.targets[item["family"]].fuzz(item, self.mutants_per_item, seed)


@functools.cache
def target_of(family: str) -> "Target":
    name, parse, refusals = PARSERS[family]
    module = probed_copy(name)
    return Target(name, functools.partial(parse, module), refusals(module), **LANGUAGES[family])


@dataclass
class Target:
    """A parser with probes in it, and what to feed it."""

    module: str
    parse: Callable[[str], object]
    refusals: type[Exception] | tuple[type[Exception], ...]
    seeds: list[str]
    tokens: list[str]

    def fuzz(self, item: Fields, count: int, seed: int) -> list[Fields]:
        """Run an item's text and `count` mutants of it. Each that gets further has a record."""
        rng, words = random.Random(seed), WORD.findall(item["text"])
        focus = item.get("focus")
        donors = [words, *map(WORD.findall, self.seeds)]
        mutants = dict(mutate(words, focus, self.tokens, donors, rng) for _ in range(count))
        texts = mutants | {item["text"]: focus}
        records, seen = [], set[str | None]({None})
        # Shortest first: a branch goes to the smallest input that reaches it, which parses fastest.
        for each in sorted(texts, key=len):
            REACHED.clear()
            accepted, crash = self.run(each)
            if crash not in seen or not seen.issuperset(REACHED):
                record = {
                    "observation_keys": sorted(REACHED - seen),
                    "weighted_flags": {crash: 1.0} if crash else {},
                    "accepted": accepted,
                    "input": each,  # A field of our own, which explains the record.
                    "follow_ups": [{"text": each, "focus": texts[each]}],  # Kept if it was novel.
                }
                records.append(record)
                seen.update(REACHED, [crash])
        return records

    def run(self, text: str) -> tuple[bool, str | None]:
        """Whether the text is accepted, and the crash that it causes, if any.

        A crash is an error that is no refusal. Its name is its type and the parser's last line.
        """
        try:
            self.parse(text)
        except self.refusals:
            return False, None
        except (RecursionError, TimeoutError) as error:  # Where these strike is chance.
            return False, type(error).__name__
        except Exception as error:
            stack = traceback.walk_tb(error.__traceback__)
            places = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in stack]
            inside = [place for place in places if place.startswith(self.module)]
            return False, f"{type(error).__name__} at {(inside or places)[-1]}"
        return True, None


# The mutator.

WORD = re.compile(r"\w+| +|.", re.DOTALL)
NEAR_FOCUS = 0.8  # The share of edits that are made beside the one before.
CHARACTERS = string.printable + "\0\x85\xa0é\u2028\ufeff😀"


def mutate(
    words: list[str],
    focus: int | None,
    tokens: list[str],
    donors: list[list[str]],
    rng: random.Random,
) -> tuple[str, int]:
    """Make a few edits. Each puts something, or nothing, between words or in place of some.

    Returns the mutant and its focus: the word after its last edit. A novel mutant is mostly its
    parent, so edits away from the focus would mostly find again what the parent's found.
    """
    words = words.copy()
    for _ in range(rng.choice((1, 1, 2, 3))):
        if focus is None or rng.random() > NEAR_FOCUS:
            at = rng.randint(0, len(words))
        else:
            at = min(max(0, focus + rng.choice((-2, -1, 0, 0, 0, 0, 1, 2))), len(words))
        cut, kind = rng.choice((0, 0, 0, 1, 1, 2)), rng.random()
        if kind < 0.45:
            new = [rng.choice(tokens)]
        elif kind < 0.7:  # A splice, from the text itself or from a seed.
            donor = rng.choice((donors[0], rng.choice(donors)))
            start = rng.randint(0, len(donor))
            new = donor[start : start + rng.randint(1, 8)]
        elif kind < 0.85:
            new, cut = [], rng.choice((1, 2, 4, 8, len(words)))
        else:  # A character, which may land inside a word.
            new, cut = list("".join(words[at : at + 1])), 1
            inside = rng.randint(0, len(new))
            new[inside : inside + rng.randint(0, 1)] = rng.choice(CHARACTERS)
        words[at : at + cut] = new
        focus = at + len(new)
    return "".join(words)[:LONGEST_TEXT], len(WORD.findall("".join(words[:focus])))


# The tracer. It compiles a probe into each branch, as `sys.settrace` would cost a call a line.

REACHED: set[str] = set()


def probed_copy(name: str) -> ModuleType:
    """A copy of one module, with probes. Other code goes on using the original."""
    spec = importlib.util.find_spec(name)
    assert spec, f"there is no module {name}"
    module = importlib.util.module_from_spec(spec)
    ProbingLoader(name, str(spec.origin)).exec_module(module)
    return module


def probe_imports(package: str) -> None:
    """Put probes in a whole package. Call it before anything imports that package."""

    class Finder(MetaPathFinder):
        def find_spec(
            self, name: str, path: Sequence[str] | None, _: Any = None
        ) -> ModuleSpec | None:
            spec = (
                PathFinder.find_spec(name, path) if f"{name}.".startswith(f"{package}.") else None
            )
            if spec and isinstance(spec.loader, SourceFileLoader):
                spec.loader = ProbingLoader(name, spec.loader.path)
            return spec

    sys.meta_path.insert(0, Finder())


class ProbingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path))
        add_probes(tree, fullname)
        return compile(tree, self.path, "exec")

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["_reach"] = REACHED.add
        super().exec_module(module)


def add_probes(tree: ast.Module, module: str) -> None:
    """Make each branch call `_reach` with its name: the module, the line and a count within it."""
    counts: Counter[int] = Counter()

    def probe(node: ast.stmt | ast.expr) -> tuple[ast.expr, Fields]:
        counts[node.lineno] += 1
        place: Fields = {"lineno": node.lineno, "col_offset": 0}
        name = ast.Constant(f"{module}:{node.lineno}.{counts[node.lineno]}", **place)
        return ast.Call(ast.Name("_reach", ast.Load(), **place), [name], [], **place), place

    def statement(node: ast.stmt) -> ast.stmt:
        call, place = probe(node)
        return ast.Expr(call, **place)

    def operand(node: ast.expr) -> ast.expr:
        call, place = probe(node)
        return ast.BoolOp(ast.Or(), [call, node], **place)  # The call returns None.

    for node in list(ast.walk(tree)):
        match node:
            case ast.If() | ast.For() | ast.While():
                node.body.insert(0, statement(node))
                node.orelse.insert(0, statement(node))
            case ast.FunctionDef() | ast.ExceptHandler() | ast.match_case():
                after_docstring = isinstance(node, ast.FunctionDef) and bool(
                    ast.get_docstring(node)
                )
                node.body.insert(after_docstring, statement(node.body[0]))
            case ast.IfExp():
                node.body, node.orelse = operand(node.body), operand(node.orelse)
            case ast.BoolOp():
                node.values[1:] = map(operand, node.values[1:])
