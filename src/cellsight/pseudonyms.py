"""Keyed pseudonyms, put in where records enter, so that nothing after can show an identity.

A pseudonym is the start of the HMAC-SHA-256 of an identity. The key matters: there are so few
IMSIs that a bare hash is undone by trying them all.
"""

import hmac
import logging
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from socket import AF_INET6, inet_ntop
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Self

import polars as pl

from cellsight.errors import InputError

if TYPE_CHECKING:
    from cellsight.settings import Settings

PSEUDONYM = r"anon-[0-9a-f]{24}"
"""96 bits: two of a billion names share one with odds of 1 in 10^11."""

KEY_VARIABLE = "CELLSIGHT_PSEUDONYM_KEY"
KEY_BYTES = range(16, 4097)

_REMEMBERED = 1 << 18
"""About 50 MB. Any other name costs a few microseconds each time."""
_DISCARD_PREFIX = bytes([1, *bytes(7)])
"""100::/64, which leads nowhere (RFC 6666). The column still holds addresses."""
_CAPTURE_ID = r"^[0-9a-f]{16}$"

_is_pseudonym = re.compile(PSEUDONYM).fullmatch
_IN_A_FILE_NAME = re.compile(rf"{PSEUDONYM}|[0-9]{{13,}}")
"""An IMSI of test network 001 has 13 digits once its zeros are lost. A pseudonym may have more."""
_LONG_NUMBER = re.compile(r"[0-9][0-9,. ]{6,}[0-9]")

_log = logging.getLogger(__name__)

type Choice = Pseudonyms | str | os.PathLike[str] | bool | None


class Pseudonyms:
    """Applied twice, they change nothing more. So a collector and a worker may both have a key."""

    def __init__(self, key: bytes, origin: object = "the pseudonym key") -> None:
        if len(key := key.strip()) not in KEY_BYTES:
            cause = "must hold 16 to 4,096 bytes: `openssl rand -hex 32` makes a good key"
            raise InputError(origin, cause)
        self._key = key
        self.name = lru_cache(_REMEMBERED)(self._name)
        self.fingerprint = self._digest("fingerprint")[:8].hex()

    @classmethod
    def find(cls, choice: Choice = None) -> Pseudonyms | None:
        """A path is a key file. None is the environment's key; True is that, or the user's own.

        A key that is set but empty is an error, and never a reason to go without.
        """
        if choice is False or isinstance(choice, Pseudonyms):
            return choice or None
        if choice is not None and choice is not True:
            return cls._read(choice)
        if (key_file := os.environ.get(f"{KEY_VARIABLE}_FILE")) is not None:
            return cls._read(key_file)
        if (key := os.environ.get(KEY_VARIABLE)) is not None:
            return cls(os.fsencode(key), KEY_VARIABLE)
        return cls._read(_users_key_file()) if choice or _is_set_by_environment() else None

    @classmethod
    def _read(cls, key_file: str | os.PathLike[str]) -> Self:
        # The path stays out of messages, in case it is the key itself.
        origin = "the pseudonym key file"
        try:
            with Path(key_file).open("rb") as file:
                return cls(file.read(2 * KEY_BYTES.stop).removeprefix(b"\xef\xbb\xbf"), origin)
        except OSError as error:
            raise InputError(origin, (error.strerror or "cannot be read").lower()) from None

    @classmethod
    def of(cls, settings: Settings) -> Pseudonyms | None:
        return cls.find(settings.pseudonym_key_file or settings.pseudonyms or None)

    def names(self, identities: pl.Series) -> pl.Series:
        return _named(identities, self.name)

    def file_name(self, name: str) -> str:
        return _IN_A_FILE_NAME.sub(lambda found: self.name(found[0]), name)

    def procedures(self, rows: pl.DataFrame) -> pl.DataFrame:
        subscribers = self.names(rows["subscriber"])
        return rows.with_columns(
            subscribers,
            self._ids(rows, subscribers),
            self.names(rows["imsi"]),
            self.names(rows["pei"]),
            _mapped(rows["ue_ip"], self._address),
            _mapped(rows["aliases"], lambda names: " ".join(map(self.name, names.split()))),
        )

    def radio(self, records: pl.DataFrame) -> pl.DataFrame:
        """A KPI table's `ue_id` is its IMSI. Its stand-in is negative, which no real one is."""

        def stand_in(number: int) -> int:
            return number if number < 0 else -1 - int.from_bytes(self._digest(str(number))[:6])

        if "ue_id" not in records or not (is_kpi := records["channel"] == "KPI").any():
            return records
        numbers = records["ue_id"]
        return records.with_columns(_mapped(numbers, stand_in).zip_with(is_kpi, numbers))

    def _digest(self, text: str) -> bytes:
        return hmac.digest(self._key, text.encode(), "sha256")

    def _name(self, identity: str) -> str:
        return identity if _is_pseudonym(identity) else f"anon-{self._digest(identity)[:12].hex()}"

    def _address(self, address: str) -> str:
        if address.startswith("100::"):
            return address
        return inet_ntop(AF_INET6, _DISCARD_PREFIX + self._digest(address)[:8])

    def _ids(self, rows: pl.DataFrame, subscribers: pl.Series) -> pl.Series:
        """A capture's ids name nobody, and a table's hold the subscriber. Any other is hashed."""
        id, instant = pl.col("id"), pl.col("settled_at").dt.epoch("us")
        count = id.str.strip_prefix(pl.format("{}-{}", instant, "subscriber"))
        ids = rows.select(
            pl.when(count.str.contains(r"^(-\d{1,9})?$"))
            .then(pl.format("{}-{}{}", instant, pl.lit(subscribers), count))
            .when(id.str.contains(_CAPTURE_ID))
            .then(id)
            .alias("id")
        ).to_series()
        if ids.null_count() == rows["id"].null_count():
            return ids
        # Each comes once, and would only push subscribers out of the cache.
        return ids.fill_null(_named(rows["id"].set(ids.is_not_null(), None), self._name))


def without_numbers(message: str) -> str:
    """For a message that may quote a spoiled identity, which can be given no pseudonym."""
    return _LONG_NUMBER.sub("…", message)


def _is_set_by_environment() -> bool:
    if "CELLSIGHT_PSEUDONYMS" not in os.environ:
        return False
    from cellsight.settings import load_settings  # slow to import, so not for every run

    return load_settings().pseudonyms


def _users_key_file() -> Path:
    """Made on first use. It is linked into place, so that two first uses agree on one key."""
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "cellsight"
    if not (path := folder / "pseudonym.key").exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
                print(secrets.token_hex(32), file=draft, flush=True)
                path.hardlink_to(draft.name)
                _log.info("Made a pseudonym key, %s. Keep it to yourself.", path)
        except OSError as error:
            raise InputError(
                path, f"cannot be made ({error.strerror}): set {KEY_VARIABLE}"
            ) from None
    return path


def _named(identities: pl.Series, name: Callable[[str], str]) -> pl.Series:
    """What a collector has hidden already need not pass through Python again."""
    is_hidden = identities.str.contains(f"^{PSEUDONYM}$").all()
    return identities if is_hidden else _mapped(identities, name)


def _mapped(column: pl.Series, change: Callable[..., object]) -> pl.Series:
    if column.null_count() == len(column):
        return column
    old = column.drop_nulls().unique()
    new = pl.Series(list(map(change, old.to_list())), dtype=column.dtype)
    return column.replace_strict(old, new, default=None, return_dtype=column.dtype)
