"""Where a run's units call models, and whether a node lets them."""

import os
import re
from collections.abc import Collection
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_SENDABLE = re.compile(r"[!-~]+")


def _check_url(url: str) -> str:
    # No message repeats the text, which may hold a key.
    url = url.strip().rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError('write it like "https://api.openai.com/v1"')
    if not _SENDABLE.fullmatch(url):
        raise ValueError("it may hold only ASCII, and no spaces")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError("leave out the password or query; a key belongs in a variable")
    if url.endswith("/chat/completions"):
        raise ValueError("leave out /chat/completions, which is added for you")
    return url


def _check_variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError('give the name of a variable, like "OPENAI_API_KEY", and not the key')
    return name


BaseUrl = Annotated[str, AfterValidator(_check_url)]
Variable = Annotated[str, AfterValidator(_check_variable)]


class Endpoint(BaseModel):
    base_url: BaseUrl
    api_key_env: Variable | None = None

    def __str__(self) -> str:
        """As `worker --endpoint` takes it."""
        return f"{self.api_key_env}={self.base_url}" if self.api_key_env else self.base_url

    def key(self) -> str | None:
        return os.environ.get(self.api_key_env, "").strip() if self.api_key_env else None

    def key_problem(self) -> str | None:
        """Why this process could not call the endpoint."""
        key = self.key()
        if key is None or _SENDABLE.fullmatch(key):
            return None
        how = "holds spaces or characters that no key has" if key else "is not set"
        return f"the variable {self.api_key_env} {how}"

    def is_among(self, allowed: Collection[str]) -> bool:
        """An endpoint that is allowed with a key is also allowed without one."""
        return any(
            each.base_url == self.base_url and self.api_key_env in (None, each.api_key_env)
            for each in map(_parse, allowed)
        )


def _parse(text: str) -> Endpoint:
    variable, equals, url = text.partition("=")
    if not equals or "://" in variable:
        return Endpoint(base_url=_check_url(text))
    return Endpoint(base_url=_check_url(url), api_key_env=_check_variable(variable.strip()))


AllowedEndpoint = Annotated[str, AfterValidator(lambda text: str(_parse(text)))]
"""`URL`, or `VARIABLE=URL` to tie a key to it."""
