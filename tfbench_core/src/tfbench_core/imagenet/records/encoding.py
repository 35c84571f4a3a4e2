"""The bytes of a TFRecord file: `tf.train.Example` messages, each in a checksummed frame."""

from __future__ import annotations

import struct
from collections.abc import Mapping

import google_crc32c

from tfbench_core.contract.protobufs import message_class

# The part of tf.train.Example that is written.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type {name: "Example" field {name: "features" number: 1 type_name: ".Features"}}
message_type {name: "Features"
  field {name: "feature" number: 1 type_name: ".Entry" label: LABEL_REPEATED}}
message_type {name: "Entry"
  field {name: "key" number: 1 type: TYPE_STRING}
  field {name: "value" number: 2 type_name: ".Feature"}}
message_type {name: "Feature"
  field {name: "bytes_list" number: 1 type_name: ".BytesList"}
  field {name: "int64_list" number: 3 type_name: ".Int64List"}}
message_type {name: "BytesList"
  field {name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED}}
message_type {name: "Int64List"
  field {name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED}}
"""


def frame(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return b"".join((length, _checksum(length), record, _checksum(record)))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def example(features: Mapping[str, bytes | int]) -> bytes:
    """Return a serialised Example with one value per feature."""
    entries = []
    for key, value in features.items():
        kind = "bytes_list" if isinstance(value, bytes) else "int64_list"
        entries.append({"key": key, "value": {kind: {"value": [value]}}})
    message = message_class(_SCHEMA, "Example")(features={"feature": entries})
    return bytes(message.SerializeToString())
