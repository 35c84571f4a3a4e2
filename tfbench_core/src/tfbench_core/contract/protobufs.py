"""TensorFlow's protocol buffers without TensorFlow, whose import takes seconds."""

from __future__ import annotations

from functools import cache
from typing import Any


@cache
def message_class(schema: str, name: str) -> Any:
    """Return the class of a message in `schema`, which is a FileDescriptorProto as text.

    Before protobuf 4, no two schemas may use the same name for a file or a message.
    """
    from google.protobuf import descriptor_pb2, message_factory, text_format

    file = text_format.Parse(schema, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([file])[name]
