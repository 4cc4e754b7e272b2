"""Asking a model's server which weights it serves."""

import contextlib

import httpx2
from pydantic import BaseModel, ValidationError

from explore_cluster.models.table import Hosted

_PATIENCE_SECONDS = 10


class _Listed(BaseModel):
    id: str | None = None
    name: str | None = None
    digest: str | None = None


class _Listing(BaseModel):
    models: list[_Listed] = []
    data: list[_Listed] = []


def weights_digest(table: Hosted) -> str | None:
    """The weights' digest, from Ollama's list of models or from `/models`. Most servers give
    none."""
    key = table.endpoint.key()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    seconds = min(table.timeout_seconds, _PATIENCE_SECONDS)
    names = {table.model, f"{table.model}:latest"}
    for url in (f"{table.base_url.removesuffix('/v1')}/api/tags", f"{table.base_url}/models"):
        with contextlib.suppress(httpx2.HTTPError, ValidationError):
            reply = httpx2.get(url, headers=headers, timeout=seconds).raise_for_status()
            listing = _Listing.model_validate_json(reply.content)
            for each in (*listing.models, *listing.data):
                if each.digest and names & {each.id, each.name}:
                    return each.digest
    return None
