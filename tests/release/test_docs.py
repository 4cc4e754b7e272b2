"""Every command, example, link and test that the docs name is real."""

import ast
import functools
import inspect
import json
import re
import shlex
import tomllib

import pytest
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter, ValidationError

from explore_cluster.base.plugins import load_plugin
from explore_cluster.kinds.arms.catalog import Catalog
from explore_cluster.kinds.schemas import MODELS, schema_of
from explore_workers.robot.session.skills import BUILT_IN
from tests.release import pages
from tests.release.pages import DOCS, INDEX, PAGES, ROOT
from tests.release.walking import commands, fields_of, options_of

COMMANDS = commands()
OF_OTHER_PROGRAMS = {"--api-key", "--model"}
# An example may be a part of a file. These supply what it leaves out.
REMAINDERS = {
    "experiment": {"adapter": "a:A", "arms": {"a": {"budget_minutes": 1}}},
    "optimize": {"source": "seed", "scorer": {"kind": "python", "evaluator": "a:b"}},
    "episodes": {"tasks": ["reach-v3"], "script": {"replies": []}},
}

schema = functools.cache(schema_of)
each_page = pytest.mark.parametrize("page", PAGES)


def each_block(language):
    found = [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(pages.blocks(page, language), 1)
    ]
    return pytest.mark.parametrize("text", found)


def split_command(words):
    """The command that a line's words name, and the rest of them."""
    for count in (2, 1):
        if command := COMMANDS.get(" ".join(words[:count])):
            return command, words[count:]
    return None, words


def lines_that_run(program, page):
    for script in pages.scripts(page):
        joined = re.sub(r"\$\(.*?\)|\\\n|(?<!\S)#[^\n]*", " ", script, flags=re.DOTALL)
        for rest in re.findall(rf"(?m)(?:^|&&|\|) *{program} +([^\n>|&]*)", joined):
            yield shlex.split(rest)


def is_a_field(dotted):
    paths = (f.path for name in MODELS for f in fields_of(schema(name), schema(name)))
    free = dotted.startswith("adapter_options.")
    return free or any(re.fullmatch(re.escape(p).replace("NAME", "[^.]+"), dotted) for p in paths)


@each_page
def test_each_command_line_parses(page):
    for words in lines_that_run("explore-cluster", page):
        command, rest = split_command(words)
        assert command, words
        for assignment in command.make_context(words[0], rest).params.get("overrides") or ():
            assert is_a_field(assignment.partition("=")[0]), assignment


@each_page
def test_each_command_and_option_in_the_prose_exists(page):
    for span in pages.spans(page):
        words = span.removeprefix("explore-cluster ").split()
        command, rest = split_command(words)
        takers = [command] if command else COMMANDS.values()
        if command or (span.startswith("--") and span not in OF_OTHER_PROGRAMS):
            known = {f for c in takers for o in options_of(c) for f in o.opts + o.secondary_opts}
            assert set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(rest))) <= known, span
        elif span.startswith("explore-cluster "):
            assert words in (["--version"], ["--help"], ["--install-completion"]), span


@each_page
def test_each_make_target_and_benchmark_exists(page):
    targets = re.findall(r"(?m)^([a-z-]+):.*## ", pages.read("Makefile"))
    inline = [shlex.split(span)[1:] for span in pages.spans(page) if span.startswith("make ")]

    for target, *settings in [*inline, *lines_that_run("make", page)]:
        assert target in targets
        for names in (each.removeprefix("ONLY=") for each in settings if "ONLY=" in each):
            assert all((ROOT / f"tests/benchmarks/{name}.py").exists() for name in names.split())


@each_block("toml")
def test_a_toml_example_is_accepted_by_a_model_and_by_its_schema(text):
    fields = tomllib.loads(text.replace('sha256 = "…"', f'sha256 = "{"0" * 64}"'))
    refusals = []

    for name, model in MODELS.items():
        whole = REMAINDERS.get(name, {}) | fields
        if "policies" in fields:  # They drive the robot in place of a script.
            whole.pop("script", None)
        try:
            TypeAdapter(load_plugin(model)).validate_python(whole)
        except ValidationError as error:
            refusals.append(str(error))
        else:
            Draft202012Validator(schema(name)).validate(whole)

    assert len(refusals) < len(MODELS), "\n".join(refusals)


@each_block("json")
def test_a_json_example_is_a_catalog_or_a_line_of_a_log(text):
    fields = json.loads(text)

    assert "event" in fields or Catalog(fields, "the example").specs


@each_block("python")
def test_a_python_example_imports_what_exists_and_calls_it_as_it_is_declared(text):
    tree = ast.parse(text)
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {}
    exec(compile(ast.Module(imports, []), "example", "exec"), names)
    ours = {n: v for n, v in names.items() if getattr(v, "__module__", "").startswith("explore_")}
    # A skill's first parameter is the session, which programs do not pass.
    skills = {n: functools.partial(each.function, None) for n, each in BUILT_IN.skills.items()}

    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name)) if function := (skills | ours).get(name):
                keywords = {each.arg: None for each in node.keywords}
                inspect.signature(function).bind(*node.args, **keywords)


@each_page
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", pages.prose(page)):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in pages.anchors(target), link


def test_the_readme_links_an_index_that_lists_every_page():
    links = [f"]({page.removeprefix('docs/')})" for page in DOCS if page != INDEX]

    assert f"]({INDEX})" in pages.read("README.md")
    assert [link for link in links if link not in pages.read(INDEX)] == []


def test_each_test_and_source_file_that_is_named_exists():
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    spans = {span for page in PAGES for span in pages.spans(page)}
    named = [span for span in spans if re.fullmatch(r"test_\w+", span)]
    homes = [ROOT, ROOT / "explore_cluster", ROOT / "workers/explore_workers"]

    assert named
    assert [name for name in named if f"def {name}(" not in tests] == []
    for path in (span for span in spans if re.fullmatch(r"(\w+/)+\w+\.(py|lua)", span)):
        ours = [home for home in homes if (home / path.partition("/")[0]).is_dir()]
        assert not ours or any((home / path).exists() for home in ours), path
