"""docs/reference.md, from the models and the command line."""

import json
from collections import defaultdict
from pathlib import Path
from typing import get_args

from explore_cluster.fleet.protocol import sandboxing
from explore_cluster.fleet.protocol.settings import PREFIX, NodeSettings
from explore_cluster.kinds.schemas import MODELS, schema_of
from tests.release.walking import (
    arguments_of,
    commands,
    fields_of,
    forms_of,
    options_of,
    values_of,
)

PAGE = Path(__file__).parents[2] / "docs/reference.md"
OTHER_VARIABLES = {
    sandboxing.MODE_VARIABLE: (
        '`"auto"`',
        "`bubblewrap`, `landlock` or `none`, to choose the [sandbox](sandbox.md)'s mode.",
    ),
}

# The tables that several files have: by model, its heading and a file that has it.
_SHARED = {
    "Hosted": ("Model", "experiment"),
    "Script": ("Scripted model", "experiment"),
    "Caps": ("Spend", "experiment"),
    "CodeOptions": ("Code", "experiment"),
    "RobotTable": ("Robot", "episodes"),
    "EpisodeOptions": ("Episode", "episodes"),
    "Services": ("Services", "episodes"),
}
_TYPES = {"string": "text", "boolean": "true or false", "null": ""}
_HEAD = """\
# Reference

Every command, variable and field. `make reference` writes this page from the code.

## Schemas for editors

`schema NAME` prints the JSON Schema of a kind of file, where NAME is one of {names}.

```sh
explore-cluster schema experiment > experiment.schema.json
```

For an editor that uses Taplo, such as VS Code with Even Better TOML, start the file with the line
`#:schema ./experiment.schema.json`. In a catalog, add `"$schema": "./catalog.schema.json"`.
A schema knows names, types and ranges; `--dry-run` also checks the rules that span fields.

## Commands

The exit status is 0 when done, 1 if the run or check failed, 2 for bad input, 3 if a cap or
`cancel` stopped the run, and 130 if it was interrupted. With `--json`, standard output holds one
JSON document and nothing else. `explore-cluster --install-completion` sets up tab completion.
"""


def render():
    files = [name for name in MODELS if name != "model"]
    parts = [
        _HEAD.format(names=", ".join(f"`{name}`" for name in MODELS)),
        _table(["command", "does"], _command_rows()),
        _table(["option", "of", "meaning"], _option_rows()),
        "## Environment variables\n\nAn option overrides its variable. Write a list as JSON.\n",
        _table(["variable", "default", "meaning"], _variable_rows()),
    ]
    for name in files:
        schema = schema_of(name)
        parts += [f"## {name.replace('-', ' ').capitalize()} file\n", _field_table(schema, schema)]
    parts.append("## Tables that several files have\n")
    for title, (heading, file) in _SHARED.items():
        schema = schema_of(file)
        parts += [f"### {heading}\n", _field_table(schema["$defs"][title], schema)]
    return "\n".join(parts)


def variables():
    return {PREFIX + name.upper(): field for name, field in NodeSettings.model_fields.items()}


def _command_rows():
    for name, command in commands().items():
        bare = ((each.metavar.strip("[]"), each.required) for each in arguments_of(command))
        usage = " ".join([name, *(word if required else f"[{word}]" for word, required in bare)])
        yield f"`{usage}`", command.help


def _option_rows():
    takers = defaultdict(list)
    for name, command in commands().items():
        for option in options_of(command):
            value = None if option.is_flag else option.metavar or _choices(option)
            usage = " ".join(filter(None, ["/".join(option.opts + option.secondary_opts), value]))
            notes = [option.help]
            if option.multiple and "Repeatable" not in option.help:
                notes.append("Repeatable.")
            if not option.is_flag and option.default is not None:
                notes.append(f"Default: {option.default}.")
            takers[usage, " ".join(notes)].append(name)
    for (usage, meaning), names in takers.items():
        yield f"`{usage}`", ", ".join(names), meaning


def _choices(option):
    return "|".join(get_args(option.type_descriptor.annotation)) or option.name.upper()


def _variable_rows():
    for name, field in variables().items():
        unset = field.is_required() or field.default is None
        yield f"`{name}`", "" if unset else _value(field.default), field.description
    yield from ((f"`{name}`", *about) for name, about in OTHER_VARIABLES.items())


def _field_table(schema, root):
    def row(field):
        default = _value(field.schema["default"]) if "default" in field.schema else ""
        meaning = field.schema.get("description", "")
        kind = _type(field.schema, root)
        return f"`{field.path}`", kind, "required" if field.required else default, meaning

    rows = map(row, fields_of(schema, root, skip=_SHARED))
    return _table(["field", "type", "default", "meaning"], rows)


def _type(schema, root):
    return " or ".join(filter(None, (_form(form, root) for form in forms_of(schema, root))))


def _form(form, root):
    if shared := _SHARED.get(form.get("title")):
        return f"[{shared[0].lower()}](#{shared[0].lower().replace(' ', '-')})"
    if "enum" in form:
        return ", ".join(f"`{each}`" for each in form["enum"])
    if "items" in form:
        return f"[{_type(form['items'], root)}, …]"
    if values := values_of(form):
        names = form.get("propertyNames", {})
        return f"{_type(values, root)}, by {_form(names, root) if 'enum' in names else 'name'}"
    kind = form.get("type", "any")
    return "table" if kind == "object" else _TYPES.get(kind, kind)


def _value(value):
    return "" if value is None else f"`{json.dumps(value)}`"


def _table(headings, rows):
    lines = [headings, *([" ".join(cell.split()).replace("|", r"\|") for cell in r] for r in rows)]
    first, *rest = (f"| {' | '.join(cells)} |\n" for cells in lines)
    return "".join([first, "|---" * len(headings) + "|\n", *rest])
