"""Calling a plug-in's method with only those context keywords that it accepts."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any


class Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._in_order = list(self._signature.parameters)
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ]

    def __call__(self, /, *arguments: object, **context: object) -> Any:
        return self._function(*arguments, **self._accepted(len(arguments), context))

    def check(self, arguments: int, context: Iterable[str]) -> None:
        """Raise `TypeError` if such a call would not fit the signature."""
        self._signature.bind(
            *[None] * arguments, **self._accepted(arguments, dict.fromkeys(context))
        )

    def _accepted(self, arguments: int, context: dict[str, Any]) -> dict[str, Any]:
        # A positional parameter may share a keyword's name, as in `prepare_episode_group(seed, …)`.
        filled = self._in_order[:arguments]
        return {
            name: value
            for name, value in context.items()
            if name not in filled and (self._takes_all or name in self._names)
        }
