"""What a dataset says about its own shards, so that nobody has to count their records."""

from __future__ import annotations

import msgspec


class Shard(msgspec.Struct, frozen=True):
    examples: int
    bytes: int | None = None


class Manifest(msgspec.Struct, frozen=True):
    """`shards` is keyed by file name. The class at index i has the label i + 1."""

    shards: dict[str, Shard]
    classes: list[str] = []


class _TfdsSplit(msgspec.Struct, rename="camel"):
    name: str
    shard_lengths: list[int] = []


class _TfdsInfo(msgspec.Struct):
    name: str
    splits: list[_TfdsSplit] = []


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"


def decode(content: bytes) -> Manifest:
    """Raises ValueError for anything else."""
    return msgspec.json.decode(content, type=Manifest)


def decode_tfds(content: bytes) -> Manifest:
    """The same facts from TFDS's dataset_info.json, which writes its numbers as strings."""
    info = msgspec.json.decode(content, type=_TfdsInfo, strict=False)
    shards = {}
    for split in info.splits:
        total = len(split.shard_lengths)
        for index, examples in enumerate(split.shard_lengths):
            shards[f"{info.name}-{split.name}.tfrecord-{index:05d}-of-{total:05d}"] = Shard(
                examples
            )
    return Manifest(shards)
