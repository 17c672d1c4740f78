"""A file run's incidents as alerts: to a file, and to the outlets of a configuration."""

import os

import polars as pl

from cellsight.errors import InputError
from cellsight.files import replacing
from cellsight.outputs.alerts import as_alerts, to_lines
from cellsight.outputs.receivers import receivers_of, send_all
from cellsight.pseudonyms import PSEUDONYM, Pseudonyms
from cellsight.settings import load_settings

_Path = str | os.PathLike[str]


class Dispatch:
    """Made before the run, so that a wrong setting costs no wait. Only `config` makes it send."""

    def __init__(self, file: _Path | None, format: str | None, config: _Path | None) -> None:
        if format and not file:
            raise InputError("--alert-format", "is that of --alerts: an outlet has its own format")
        settings = load_settings(config, alert_format=format)
        self._file, self._format = file, settings.alert_format
        self._receivers = receivers_of(settings) if config else []
        self.pseudonyms = Pseudonyms.of(settings)

    def send(self, incidents: pl.DataFrame) -> None:
        if self.pseudonyms and not incidents["subscriber"].str.contains(PSEUDONYM).all():
            raise InputError("incidents", "name subscribers, and the settings ask for pseudonyms")
        alerts = as_alerts(incidents)
        if self._file:
            with replacing(self._file) as file:
                file.write(to_lines(alerts, self._format))
        send_all(self._receivers, alerts)


def send_alerts(
    incidents: pl.DataFrame,
    *,
    file: _Path | None = None,
    format: str | None = None,
    config: _Path | None = None,
) -> None:
    """Write incidents to `file` as json, ocsf, eve or cef, and send them to `config`'s outlets."""
    Dispatch(file, format, config).send(incidents)
