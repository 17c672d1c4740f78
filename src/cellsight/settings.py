"""What `watch`, `collect` and `serve` can be told: by options, the environment and a TOML file."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from cellsight.errors import InputError
from cellsight.toml_files import read_toml


def _at_home(path: str | Path) -> str:
    """No shell reads a settings file, so `~` would otherwise be a folder's name."""
    return os.path.expanduser(path)  # noqa: PTH111, since Path would spoil a source's URL


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
File = Annotated[Path, AfterValidator(lambda path: Path(_at_home(path)))]
AlertFormat = Literal["json", "ocsf", "eve", "cef"]
Event = Literal["opened", "updated", "closed"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Metrics(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None


class Cluster(Section):
    redis: SecretStr = SecretStr("redis://127.0.0.1:6379")
    redis_options: dict[str, Any] = Field(default={}, repr=False)
    kafka_options: dict[str, Any] = Field(default={}, repr=False)
    partitions: Annotated[int, Field(ge=1, le=1024)] = 6
    collector: str | None = None


class Server(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    names: list[str] = []
    certificate: File | None = None
    key: File | None = None
    max_upload_mb: Annotated[int, Field(ge=1)] = 200
    topic: str | None = None


class Nwdaf(Section):
    instances: dict[str, UUID] = {}


class Outlet(Section):
    url: SecretStr
    format: AlertFormat | None = None
    events: Annotated[list[Event], Field(min_length=1)] = ["opened", "updated", "closed"]
    secret_file: File | None = None
    headers: dict[str, SecretStr] = {}


class Response(Section):
    enabled: bool = False
    ban_s: Annotated[Seconds, Field(le=366 * 86_400)] = 900
    max_bans: Annotated[int, Field(ge=0, le=10_000)] = 100
    allow: list[str] = Field(default=[], repr=False)
    max_age_s: Annotated[float, Field(gt=0)] = 300
    file: File | None = None
    redis: SecretStr | None = None
    command: list[str] = Field(default=[], repr=False)
    timeout_s: Seconds = 10


class Settings(BaseSettings):
    """docs/configuration.md describes each."""

    model_config = SettingsConfigDict(
        env_prefix="CELLSIGHT_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    sources: list[Annotated[str, AfterValidator(_at_home)]] = []
    data: File | None = None
    alerts: File | None = None
    verdicts: File | None = None
    exit_at_end: bool = False
    speed: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    method: Literal["default", "paper"] | None = None
    models: list[File] = []
    assigned: File | None = None

    timezone: str | None = None
    dates: Literal["day-first", "month-first"] | None = None
    columns: dict[str, str] = {}
    capture_filter: str = "not arp and not udp port 2152"

    lateness_s: Annotated[float, Field(ge=0, le=30)] = 0.5
    idle_s: Seconds = 30
    silence_s: Seconds = 300
    checkpoint_s: Seconds = 10
    retention_days: Annotated[float, Field(gt=0)] = 30

    alert_format: AlertFormat = "json"
    outlets: list[Outlet] = []
    webhook_secret: SecretStr | None = None
    allowed_hosts: list[str] = ["localhost", "127.0.0.1", "::1"]
    ca_file: File | None = None
    response: Response = Response()
    pseudonyms: bool = False
    pseudonym_key_file: File | None = None

    log: Literal["text", "json"] | None = None
    metrics: Metrics = Metrics()
    cluster: Cluster = Cluster()
    server: Server = Server()
    nwdaf: Nwdaf = Nwdaf()
    token: SecretStr | None = None

    def data_folder(self) -> Path:
        if self.data is None:
            raise InputError("--data", "is needed: it names the folder for what is found")
        return self.data


def load_settings(file: str | os.PathLike[str] | None = None, **options: Any) -> Settings:
    """Options that are not None come first, then the environment, then the file."""
    written = read_toml(file) if file else {}
    try:
        given = {name: value for name, value in options.items() if value is not None}
        return Settings(**_overlay(_overlay(written, EnvSettingsSource(Settings)()), given))
    except SettingsError as error:
        raise InputError("the environment", f"{error}: write a list or a table as JSON") from None
    except ValidationError as error:
        raise _refusal(error.errors()[0]) from None


def _refusal(mistake: Mapping[str, Any]) -> InputError:
    """The value is left out, since it may be a password."""
    *section, name = map(str, mistake["loc"])
    cause = mistake["msg"][0].lower() + mistake["msg"][1:]
    if mistake["type"] == "list_type":
        cause = f"must be a list: [[{name}]]" if name == "outlets" else "must be a list, in [ ]"
    elif mistake["type"] == "extra_forbidden":
        cause = "is not a setting"
        if name in Settings.model_fields:
            cause += f": move {name} up, above the first [section]"
        elif not section and (likely := get_close_matches(name, Settings.model_fields, 1)):
            cause += f": did you mean {likely[0]}?"
    return InputError(f"setting {'.'.join([*section, name])}", cause)


def _overlay(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {name: _overlay(below.get(name), value) for name, value in above.items()}
