"""The messages from a kernel. A program can write to the kernel's socket, so all are untrusted."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

from explore_workers.kernel.cell import MAX_ATTACHMENTS, MAX_HEADER_BYTES, MAX_UNCOMPILED, Status

Name = Annotated[str, Field(max_length=200)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Attachment(BaseModel):
    name: str
    media_type: str
    data: bytes


class Reply(BaseModel):
    """What came of one cell."""

    status: Status
    stdout: str = ""
    """Standard output and error, in at most 8,000 characters."""
    error: str | None = None
    """A traceback, or the reason that was given for ending the cell."""
    seconds: float = 0
    attachments: list[Attachment] = []
    events: list[dict[str, JsonValue]] = []
    state: dict[str, JsonValue] = {}
    usage: dict[str, float] = {}


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Call(_Message):
    """The program asks for one of its owner's functions."""

    kind: Literal["call"]
    name: Name
    arguments: JsonValue


class _AttachmentHeader(_Message):
    name: Name
    media_type: Name
    size: int = Field(ge=0)


class Done(_Message):
    """The end of a request. The frame's body holds the attachments, one after another."""

    kind: Literal["done"]
    request: int
    status: Status
    error: str | None
    attachments: list[_AttachmentHeader] = Field(max_length=MAX_ATTACHMENTS)
    events: list[dict[str, JsonValue]]
    state: dict[str, JsonValue]
    usage: dict[Name, Amount]
    uncompiled: list[Annotated[str, Field(max_length=1000)]] = Field(max_length=MAX_UNCOMPILED)
    """The sources of newly imported modules that have no bytecode."""

    def unpack(self, body: bytes) -> list[Attachment]:
        found, start = [], 0
        for each in self.attachments:
            data, start = body[start : start + each.size], start + each.size
            found.append(Attachment(name=each.name, media_type=each.media_type, data=data))
        return found


_MESSAGE = TypeAdapter[Call | Done](Annotated[Call | Done, Field(discriminator="kind")])


def read_message(header: bytes, body: bytes, request: int) -> Call | Done | None:
    """The message in a frame, or None unless it is well formed and belongs to this request."""
    if len(header) > MAX_HEADER_BYTES:
        return None
    try:
        message = _MESSAGE.validate_json(header)
    except ValidationError:
        return None
    if isinstance(message, Call):
        return message
    whole = sum(each.size for each in message.attachments) == len(body)
    return message if whole and message.request == request else None
