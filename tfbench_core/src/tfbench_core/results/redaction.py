"""Keep tokens and passwords out of results."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any
from urllib.parse import quote, unquote

from tfbench_core.settings.table import KINDS

HIDDEN = "[hidden]"
_SETTING_VALUES = {
    "synthetic",
    "imagenet",
    *(choice for kind in KINDS.values() for choice in kind.choices),
}
_TUNING = re.compile(
    r"(TF_(?!VAR_|CLI_|CONFIG$)|XLA_|CUDA_|CUDNN_|NVIDIA_TF32|NCCL_|KERAS_|OMP_|KMP_|MKL_|"
    r"JAX_|PYTORCH_|TORCHINDUCTOR_|TORCHDYNAMO_|ONEDNN_|DNNL_|OPENBLAS_|LD_PRELOAD$)"
)
_SECRET_WORD = (
    r"TOKEN(?!S|IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|AUTH(?!OR(?!IZATION))|WEBHOOK|"
    r"(?<!--set )SIGNATURE|"
    r"(?:API|PRIVATE|ACCESS|ACCOUNT|SIGNING|LICEN[CS]E|SSH)[_-]?KEY|CONN(?:ECTION)?_?STR|"
    r"(?<=[?&])SIG\b"
)
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORD}|(^|_)(KEYS?|PASS|PW|PSK|PAT|PIN|DSN|JWT|SAS|SALT|CREDS?)($|_)|(?<!^OLD)(?<=.)PWD$",
    re.I,
)
_HARMLESS = re.compile(r"-?\d{1,6}(\.\d{1,6})?|true|false|on|off|yes|no|", re.I)
_INLINE = re.compile(
    rf"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)|(?P<name>(?:{_SECRET_WORD})\w*=)[^\s&,;'\"\\]+", re.I
)
_ASSIGNMENT = re.compile(r"=(?<=\w=)")
# A value that looks like this may be a credential, whatever its variable is called.
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|\S+://\S+|\S{24,}")
_LABELLED = re.compile(
    rf"""(?:://[^/\s:@]*:(?=[^/\s@]+@)|(?:{_SECRET_WORD})\w*["']?\s*[=:]\s*["']?"""
    r"(?:(?:Bearer|Basic|Token) )?)"
    rf"""([^\s,;&@"']{{6,}})""",
    re.I,
)
# A flag or a dotted key, and then its value. Only a password may be short.
_AFTER_A_FLAG = re.compile(
    r"(?<!\S)'?(?:-|\w+\.)[\w.-]*(?:(?:PASSW|PWD)[\w-]*[ =]'?(?=[^\s']{4})|"
    rf"(?:{_SECRET_WORD}|KEY\b)[\w-]*[ =]'?(?=[^\s']{{8}}))(?!-|true|false|none)([^\s']+)",
    re.I,
)
_ABOUT_THE_MACHINE = re.compile(
    r"USER(NAME)?|LOGNAME|HOST(NAME|TYPE)?|LANG(UAGE)?|(COLOR)?TERM|\w*(VERSION|PATH|DIR|ARCH)|"
    r"(LC|GITHUB|RUNNER|SLURM|CONDA|VIRTUAL|PYENV|PYTEST|XDG|TFBENCH)_\w+"
)
_SHORTEST_FRAGMENT = 12
ANNOUNCED = re.compile(rb"\0tfbench variable ([0-9a-f]*) ([0-9a-f]*)\n")
"""Matches the line by which a worker reports an environment variable that the user's code set."""


def variables(extra: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to record: those that tune the frameworks, and all from `--env`.

    The value of an unknown variable is stored as a short digest, which still shows a change.
    """
    names = {name for name in os.environ if _TUNING.match(name)} | set(extra)
    values = {**os.environ, **extra}
    return {name: _value_to_store(name, values[name]) for name in sorted(names - {"TF_CONFIG"})}


def is_for_tuning(name: str) -> bool:
    """Whether a variable is one of the frameworks' or their libraries' own."""
    return bool(_TUNING.match(name))


def announcement(name: str, value: str) -> bytes:
    """Return the line that tells the parent's log of a new variable, so that it is redacted."""
    return f"\0tfbench variable {os.fsencode(name).hex()} {os.fsencode(value).hex()}\n".encode()


def _value_to_store(name: str, value: str) -> str:
    if _is_secret(name, value):
        return HIDDEN
    if _TUNING.match(name) or _HARMLESS.fullmatch(value):
        return _hide_inline(value)
    return f"[digest {digest(value)}]"


def digest(text: str) -> str:
    """Return a digest that is long enough to show a change, but too short to reveal the text."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:4]


def _is_secret(name: str, value: str) -> bool:
    is_switch = len(value) < 6 and value.lower() in ("", "0", "1", "true", "false")
    several = "TOKENS" in name.upper() and not (_HARMLESS.fullmatch(value) or value.isdigit())
    return (several or bool(_SECRET_NAME.search(name))) and not is_switch


def _hide_inline(text: str) -> str:
    if "://" not in text and not _ASSIGNMENT.search(text):  # The full search is slow on a long log.
        return text
    return _INLINE.sub(lambda match: (match["name"] or "") + HIDDEN, text)


class Redactor:
    """Hides the secrets of the environment, of `extra` variables and of a family's `options`.

    Call it on stored values, where only known secrets are hidden. Use `text` on a program's output,
    where anything that might be a secret is hidden too.
    """

    def __init__(self, extra: Mapping[str, str], options: Mapping[str, Any] | None = None) -> None:
        self._secrets: list[str] = []
        self._possible_secrets: set[str] = set()
        for name, value in (*os.environ.items(), *extra.items()):
            self.learn(name, value)
        self._add(
            value
            for name, value in extra.items()
            if len(value) >= 8
            and not (_TUNING.match(name) or value in _SETTING_VALUES or os.path.exists(value))
        )
        self._add(
            value
            for name, value in (options or {}).items()
            if isinstance(value, str) and len(value) >= 8 and re.search(_SECRET_WORD, name, re.I)
        )
        arguments = str((options or {}).get("args"))
        self._add([*_AFTER_A_FLAG.findall(arguments), *_LABELLED.findall(arguments)])

    def learn(self, name: str, value: str) -> None:
        """Remember the value of an environment variable if it is, or may be, a secret."""
        if _is_secret(name, value) and len(value) >= 4:
            self._add([value])
        elif _may_be_secret(name, value):
            self._possible_secrets.add(value)
            vars(self).pop("_all_spellings", None)

    def _add(self, secrets: Iterable[str]) -> None:
        found = set(secrets)
        found |= {line for value in found for line in value.splitlines() if len(line) >= 8}
        self._secrets = sorted({*self._secrets, *found}, key=len, reverse=True)
        self._possible_secrets |= found
        vars(self).pop("_all_spellings", None)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self(each) for each in value]
        if not isinstance(value, str):
            return value
        for secret in self._secrets:
            value = value.replace(secret, HIDDEN)
        return _hide_inline(value).encode(errors="replace").decode()

    def text(self, text: str) -> str:
        for form in self._all_spellings:
            text = text.replace(form, HIDDEN)
            if len(form) > _SHORTEST_FRAGMENT and not form.startswith("/"):
                text = _hide_prefixes(text, form)
        return str(self(text))

    @cached_property
    def _all_spellings(self) -> list[str]:
        """Every spelling of each possible secret and of its parts, longest first."""
        values = {
            *self._possible_secrets,
            *(part for value in self._possible_secrets for part in _parts(value)),
        }
        return sorted({form for v in values for form in _spellings(v)}, key=len, reverse=True)


def _parts(value: str) -> Iterator[str]:
    """Yield the parts of a list, URL, connection string or JSON that could be printed alone."""
    for part in re.split(r"""[\s,;&?=:@"']""", value):
        if len(part) >= _SHORTEST_FRAGMENT and part[0] != "/" and _OPAQUE.match(part):
            yield part
    yield from _LABELLED.findall(value)


def _spellings(value: str) -> set[str]:
    raw = os.fsencode(value)
    escaped = repr(value)[1:-1], json.dumps(value)[1:-1], repr(raw)[2:-1]
    return {value, *escaped, quote(raw, ""), unquote(value)}


def _may_be_secret(name: str, value: str) -> bool:
    known = _TUNING.match(name) or _ABOUT_THE_MACHINE.fullmatch(name)
    place = value.startswith(("/", "~", "./")) or value in os.getcwd() or os.path.exists(value)
    return bool((_LABELLED.search(value) or _OPAQUE.fullmatch(value)) and not (known or place))


def _hide_prefixes(text: str, secret: str) -> str:
    """Hide any long prefix of the secret, since a message may have been cut in the middle of it."""
    first, *others = text.split(mark := secret[:_SHORTEST_FRAGMENT])
    for rest in others:
        same = len(list(takewhile(bool, map(eq, rest, secret[_SHORTEST_FRAGMENT:]))))
        first += mark + rest if rest[same : same + 1].isalnum() else HIDDEN + rest[same:]
    return first


def digests_of_hidden(values: Mapping[str, Any], shown: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest of each value that was redacted, so that a change in it can be detected."""
    return {key: digest(str(values[key])) for key in shown if HIDDEN in str(shown[key])}
