"""A JSON Schema for each file that people write, from the model that checks it.

A schema knows names, types and ranges. Rules that span fields are left to the model.
"""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.base.plugins import load_plugin
from explore_cluster.runs.registry import KINDS

MODELS = {
    **{kind.file_name: kind.model for kind in KINDS.values()},
    "crew-replay": "explore_cluster.crews.replay_file:ReplayFile",
    "catalog": "explore_cluster.kinds.arms.catalog:CatalogFile",
    "robot-profile": "explore_workers.robot.physical.profile_file:ProfileFile",
    "servers": "explore_cluster.fleet.protocol.servers:ServersFile",
    "model": "explore_cluster.models.table:Table",
}
_MODEL_FILE = {
    "description": "A TOML file that holds this table. What is written here overrides it.",
    "type": "string",
}


class _ForJson(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ForToml(_ForJson):
    """TOML has no null, so an option is either set or left out."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        if isinstance(described.get("default"), dict | None):  # A table's options have their own.
            described.pop("default", None)
        return described


def schema_of(name: str) -> JsonSchemaValue:
    if name not in MODELS:
        raise InputError(f'there is no schema "{name:.80}"; {suggest(name, MODELS)}')
    generator = _ForJson if name == "catalog" else _ForToml
    schema = TypeAdapter(load_plugin(MODELS[name])).json_schema(schema_generator=generator)
    if name != "model" and (hosted := schema.get("$defs", {}).get("Hosted")):
        # `file`, and an OpenEvolve config, fill in a model's table before it is checked.
        hosted["properties"]["file"] = _MODEL_FILE
        required = hosted.pop("required")
        if name != "optimize":
            hosted["anyOf"] = [{"required": required}, {"required": ["file"]}]
    heading = {"$schema": generator.schema_dialect, "title": f"Explore Cluster {name} file"}
    return heading | schema | heading
