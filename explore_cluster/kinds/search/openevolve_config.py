"""Filling in an optimize file from an OpenEvolve example's YAML."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import read_yaml
from explore_cluster.kinds.search.experiment import MAX_IN_FLIGHT

_OURS_BY_THEIRS = {
    "max_iterations": "iterations",
    "random_seed": "seed",
    "early_stopping_patience": "patience",
    "evaluator.timeout": "scorer.timeout_seconds",
    "evaluator.cascade_evaluation": "scorer.cascade",
    "evaluator.cascade_thresholds": "scorer.cascade_thresholds",
    "evaluator.parallel_evaluations": "iterations_in_flight",
    "prompt.system_message": "proposer.instructions",
}
_OF_THE_MODEL = {
    "api_base": "base_url",
    "temperature": "temperature",
    "max_tokens": "max_output_tokens",
    "timeout": "timeout_seconds",
    "retries": "max_retries",
    "reasoning_effort": "reasoning_effort",
}
_THEIR_DEFAULTS = {"base_url": "https://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"}
_OF_THE_ARCHIVE = {
    "num_islands": ("islands", 5),
    "migration_interval": ("migration_interval", 50),
    "migration_rate": ("migration_rate", 0.1),
}
"""Our name for each of their `database` keys, and their default."""
_THEIR_FEATURES = ["complexity", "diversity"]
# Prefixes of the models to which OpenEvolve sends no `temperature` or `top_p`, as OpenAI refuses
# them.
_REASONING_MODELS = ("o1", "o3", "o4-", "gpt-5", "gpt-oss-120b", "gpt-oss-20b")
_NAMES_A_MODEL = re.compile(r"llm\.(models$|(primary|secondary)_model)")
_MOST_KEYS, _MOST_MODELS = 1000, 64


def import_config(fields: dict[str, Any], folder: Path, rules: int) -> list[str]:
    """Set what `fields` leave out. Returns the keys of the YAML that have no effect.

    `rules` is the version that the search began with (see `resume_policy.RULES`).
    """
    name = fields.get("openevolve_config")
    if not isinstance(name, str) or "\0" in name:
        return []
    path = folder / Path(name).expanduser()
    config = read_yaml(path)
    if not isinstance(config, dict):
        raise InputError(f"{path}: it should be a table of OpenEvolve's options")
    given = dict(_flattened(config, path))
    ensemble = _take_ensemble(given, fields) if rules >= 3 else {}
    model = {} if ensemble else _take_model(given, fields, first_release=rules == 1)
    ours = {name: given.pop(key) for key, name in _OURS_BY_THEIRS.items() if _has(given, key)}
    if isinstance(in_flight := ours.get("iterations_in_flight"), int):
        ours["iterations_in_flight"] = min(in_flight, MAX_IN_FLIGHT)
    if given.pop("diff_based_evolution", True) is False:
        ours["proposer.edits"] = "whole-files"
    ours |= {f"models.main.{name}": value for name, value in model.items()}
    ours |= ensemble
    if rules >= 3:
        ours |= _take_archive(given, fields)
    if rules >= 2:
        ours |= _take_evaluation(given, fields)
    for dotted, value in ours.items():
        _set_default(fields, dotted, value)
    return list(given)


def _has(given: dict[str, Any], key: str) -> bool:
    """Whether the key has a usable value. In OpenEvolve a patience below 1 means stopping at a
    target score, which we do not support."""
    value = given.get(key)
    if key == "early_stopping_patience" and isinstance(value, int):
        return value >= 1
    return value is not None


def _flattened(config: dict[Any, Any], path: Path) -> Iterator[tuple[str, Any]]:
    """The config's values by dotted key, one level deep, as YAML aliases can make a file vast."""
    keys = 0
    for name, value in config.items():
        keys += len(value) if isinstance(value, dict) else 1
        if keys > _MOST_KEYS:
            raise InputError(f"{path}: it has more than {_MOST_KEYS} keys, so it is no such config")
        section = value.items() if isinstance(value, dict) else [(None, value)]
        for key, each in section:
            if each is not None:
                yield f"{name}.{key}" if key else str(name), each


def _take_evaluation(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Take the options for an OpenEvolve evaluator out of `given`.

    OpenEvolve's timeout is for each stage, but one set in the optimize file is for all stages.
    """
    scorer = fields.get("scorer")
    if not isinstance(scorer, dict) or scorer.get("kind") != "openevolve":
        return {}
    return {
        "scorer.timeout_per_stage": "timeout_seconds" not in scorer,
        "scorer.feature_dimensions": given.pop("database.feature_dimensions", _THEIR_FEATURES),
    }


def _take_archive(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Take the islands and features out of `given`, unless the optimize file has other parents."""
    proposer = fields.get("proposer")
    if not isinstance(proposer, dict) or proposer.get("parents", "diverse") != "diverse":
        return {}
    ours = {
        f"proposer.{name}": given.pop(f"database.{key}", default)
        for key, (name, default) in _OF_THE_ARCHIVE.items()
    }
    names = given.get("database.feature_dimensions", _THEIR_FEATURES)
    bins = given.pop("database.feature_bins", 10)
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError("database.feature_dimensions should be a list of names")
    features = {n: {"bins": bins.get(n, 10) if isinstance(bins, dict) else bins} for n in names}
    return ours | {"proposer.parents": "diverse", "proposer.features": features}


def _take_ensemble(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Take the config's models out of `given`, if it has several and we can ask them all.

    They become `main`, `model-2` and so on, each read as if it were the config's only one.
    """
    listed, proposer, tables = given.get("llm.models"), fields.get("proposer"), fields.get("models")
    entries = [*listed] if isinstance(listed, list) else []
    for which, weight in (("primary", 1.0), ("secondary", 0.2)):
        if name := given.get(f"llm.{which}_model"):
            entries.append({"name": name, "weight": given.get(f"llm.{which}_model_weight", weight)})
    entries = [each for each in entries if isinstance(each, dict) and each.get("weight") != 0]
    if not 1 < len(entries) <= _MOST_MODELS or (
        isinstance(proposer, dict) and "models" in proposer
    ):
        return {}
    shared = {key: value for key, value in given.items() if not _NAMES_A_MODEL.match(key)}
    ours: dict[str, Any] = {}
    weights, unused = dict[str, Any](), dict[str, Any]()
    for place, entry in enumerate(entries, 1):
        name = "main" if place == 1 else f"model-{place}"
        own = tables.get(name, {}) if isinstance(tables, dict) else {}
        rest = shared | {"llm.models": [entry]}
        alone = {"proposer": {} if proposer is None else proposer, "models": {"main": own}}
        if not (table := _take_model(rest, alone, first_release=False)):
            return {}
        weights[name] = rest.pop("llm.weight", 1.0)
        ours |= {f"models.{name}.{key}": value for key, value in table.items()}
        unused |= rest
    given.clear()
    given |= unused
    fields["proposer"] = alone["proposer"]
    return ours | {"proposer.models": weights}


def _take_model(
    given: dict[str, Any], fields: dict[str, Any], first_release: bool
) -> dict[str, Any]:
    """Take the config's first model out of `given`, and return it as a `[models.main]` table.

    It is empty if the optimize file has another proposer or its own endpoint, or if the model's
    `provider` is one such as `claude_code`, whose names would mean nothing to OpenAI.
    """
    proposer, models = fields.get("proposer", {}), fields.get("models", {})
    if not (isinstance(proposer, dict) and isinstance(models, dict)):
        return {}
    other = proposer.get("kind", "model") != "model" or proposer.keys() & {"command", "plugin"}
    own = models.get("main", {})
    if other or proposer.get("model", "main") != "main" or not isinstance(own, dict):
        return {}
    if own or any(key.startswith("llm.") for key in given):
        fields["proposer"] = {"kind": "model"} | proposer  # Never mutate, for want of a model.
    listed = given.get("llm.models")
    first = listed[0] if isinstance(listed, list) and listed and isinstance(listed[0], dict) else {}
    provider = first.get("provider") or given.get("llm.provider", "openai")
    if own.keys() & {"base_url", "replies"} or provider != "openai":
        return {}
    name = None if first_release else first.get("name")  # They put `primary_model` after these.
    name = name or given.pop("llm.primary_model", None) or first.get("name")
    name = name or given.pop("llm.name", None)
    if not name:
        return {}
    if isinstance(listed, list) and first.get("name") == name:
        del given["llm.models"]
        given |= {f"llm.models[{place}]": each for place, each in enumerate(listed) if place}
        given |= {f"llm.{key}": value for key, value in first.items() if key != "name"}
    table: dict[str, Any] = _THEIR_DEFAULTS | {"model": name}
    reasons = str(own.get("model", name)).lower().startswith(_REASONING_MODELS)
    unsent = ("temperature", "top_p") if reasons and not first_release else ()
    for theirs, ours in _OF_THE_MODEL.items():
        if theirs not in unsent and (value := given.pop(f"llm.{theirs}", None)) is not None:
            table[ours] = value
    if "llm.top_p" in given and "top_p" not in unsent:
        table["extra_body"] = {"top_p": given.pop("llm.top_p")}
    # A key that is written out is never copied, as the manifest would then hold it.
    key = given.get("llm.api_key")
    if variable := isinstance(key, str) and re.fullmatch(r"\$\{(\w+)\}", key):
        table["api_key_env"] = variable[1]
        del given["llm.api_key"]
    return table


def _set_default(fields: dict[str, Any], dotted: str, value: object) -> None:
    *tables, name = dotted.split(".")
    for table in tables:
        fields = fields.setdefault(table, {})
        if not isinstance(fields, dict):
            return
    fields.setdefault(name, value)
