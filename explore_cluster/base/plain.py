"""Turning what a user's code hands us into plain JSON, or saying which part of it is not."""

import argparse
import dataclasses
import enum
import itertools
import json
import math
import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from collections.abc import Set as AbstractSet
from fractions import Fraction
from types import SimpleNamespace

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from explore_cluster.base.errors import encodable

MAX_DEPTH = 64
MAX_VALUES = 2_000_000
# One text can stand in a million places, so a small value may have gigabytes of JSON.
MAX_TEXT_MIB = 32
_COLLECTIONS = (dict, list, tuple, set, frozenset, Mapping)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # It would differ from run to run.
_REPR = reprlib.Repr()
_REPR.maxother = 1000


class Malformed(ValueError):
    """A value breaks a plug-in's contract. The message starts with the field's name."""


def plain(value: object, where: str) -> JsonValue:
    """A copy in JSON's own types. Tuples, sets, paths and numpy values are converted."""
    return _Copier().copy(value, where, 0)


def converted(value: object, where: str, *, describe_others: bool = False) -> JsonValue:
    """Like `plain`, but it also converts the everyday values that JSON has no exact form for.

    With `describe_others`, any other object becomes its `repr`, so only the limits raise.
    """
    return _Converter(describe_others).copy(value, where, 0)


def plain_text(text: str, where: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Malformed(f"{where} holds a lone surrogate, which is not text") from None
    return str.__str__(text)


def kind_of(value: object) -> str:
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


class _Copier:
    def __init__(self) -> None:
        self._room, self._text_room = MAX_VALUES, MAX_TEXT_MIB * 2**20

    def copy(self, value: object, where: str, depth: int) -> JsonValue:
        if isinstance(value, str):
            self._count_text(len(value), where)
            return self._text(value, where)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return int(value) if value.bit_length() <= 4096 else self._huge(value, where)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._not_finite(value, where)
        if depth > MAX_DEPTH:
            raise Malformed(f"{where:.80} is nested more than {MAX_DEPTH} deep")
        if isinstance(value, _COLLECTIONS):
            self._room -= len(value)
            if self._room < 0:
                raise Malformed(f"{where:.80} passes the size limit of {MAX_VALUES} values")
            if isinstance(value, Mapping):
                return self._copy_mapping(value, where, depth + 1)
            items = [
                # Naming the place of every number in a long list would cost more than the copy.
                self.copy(item, f"{where}[{n}]" if isinstance(item, dict) else where, depth + 1)
                for n, item in enumerate(value)
            ]
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        if isinstance(value, os.PathLike):
            return self.copy(os.fspath(value), where, depth + 1)
        return self.copy(self._simpler(value, where), where, depth + 1)

    def _text(self, text: str, where: str) -> str:
        return plain_text(text, where)

    def _huge(self, number: int, where: str) -> JsonValue:
        raise Malformed(f"{where} is too large a number; give it as text")

    def _not_finite(self, number: float, where: str) -> JsonValue:
        raise Malformed(f"{where} is {number}, and numbers must be finite")

    def _compound_name(self, key: object, where: str) -> str:
        raise Malformed(f"{where} has {kind_of(key)} as a name; use text")

    def _simpler(self, value: object, where: str) -> object:
        """What stands for a value that is none of JSON's types."""
        if callable(to_list := getattr(value, "tolist", None)):
            return to_list()
        raise Malformed(f"{where} holds {kind_of(value)} value, which JSON cannot hold")

    def _count_text(self, length: int, where: str) -> None:
        self._text_room -= length
        if self._text_room < 0:
            raise Malformed(f"{where:.80} is far over the size limit; put large data in a file")

    def _copy_mapping(self, value: Mapping[object, object], where: str, depth: int) -> JsonValue:
        copied: dict[str, JsonValue] = {}
        for key, item in value.items():
            if type(key) is str and type(item) is str and key.isascii() and item.isascii():
                self._count_text(len(key) + len(item), where)
                copied[key] = item  # This is the most common entry by far.
                continue
            name = self.copy(key, f"a name in {where}", depth)
            if isinstance(name, list | dict):
                name = self._compound_name(key, where)
            copied[str(name)] = self.copy(item, f"{where}.{name}", depth)
        return copied


class _Converter(_Copier):
    def __init__(self, describe_others: bool) -> None:
        super().__init__()
        self._describe_others = describe_others

    def _text(self, text: str, where: str) -> str:
        return str.__str__(text) if text.isascii() else encodable(text)

    def _huge(self, number: int, where: str) -> JsonValue:
        return self.copy(hex(number), where, 0)

    def _not_finite(self, number: float, where: str) -> JsonValue:
        return json.dumps(float(number))  # "NaN", "Infinity" or "-Infinity", which `float` reads

    def _compound_name(self, key: object, where: str) -> str:
        return encodable(str(key))

    def _simpler(self, value: object, where: str) -> object:
        try:
            return _everyday(value)
        except Exception:  # Its own methods may raise anything.
            if self._describe_others:
                return _ADDRESS.sub("", _REPR.repr(value))
        raise Malformed(f"{where} holds {kind_of(value)} value, which JSON cannot hold")


def _everyday(value: object) -> object:
    """Containers are only opened here, so that the limits hold for what is in them."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode("latin-1")  # Any bytes survive it, and ASCII stays readable.
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace | argparse.Namespace):
        return vars(value)
    for method in ("tolist", "to_dict"):  # arrays and tensors; data frames
        if callable(convert := getattr(value, method, None)):
            simpler = convert()
            return float(str(simpler)) if type(simpler) is type(value) else simpler  # a long double
    if isinstance(value, Sequence | AbstractSet | ValuesView):
        return list(itertools.islice(value, MAX_VALUES + 1))
    if isinstance(value, Fraction):
        return float(value)
    if isinstance(value, Iterator):
        raise TypeError("it may never end")
    return to_jsonable_python(value)  # dates, times, Decimal, UUID, complex and the like
