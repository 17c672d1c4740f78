"""The model file: a zip of `model.json` and NumPy arrays. Loading one cannot run code."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from io import BytesIO
from typing import Any, Self, get_args

import numpy as np
from numpy.lib.format import write_array
from numpy.typing import NDArray

from cellsight.errors import InputError
from cellsight.files import as_path, replacing
from cellsight.files.archives import DAMAGE, check_size, read_numbers, read_part
from cellsight.learning.classics import NaiveBayes, SupportVectors
from cellsight.learning.conversion import Scorer
from cellsight.learning.estimator import Estimator
from cellsight.learning.forest import Forest

FORMAT = "cellsight-model"
FORMAT_VERSION = 1

_DESCRIPTION = "model.json"
_KINDS: dict[str, type[Scorer]] = {
    "trees": Forest,
    "naive-bayes": NaiveBayes,
    "svm": SupportVectors,
}


@dataclass(frozen=True, eq=False)
class Model:
    """Named estimators for one job, with where they came from and how well they did.

    `training_data`, `held_out` and `metadata` hold anything that JSON can.
    """

    job: str
    method: str
    estimators: Mapping[str, Estimator]
    training_data: Mapping[str, Any]
    held_out: Mapping[str, Any]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Model for {self.job}, by the {self.method} method: {', '.join(self.estimators)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. The same model always gives the same bytes."""
        parts: dict[str, bytes] = {}
        estimators = {
            name: _pack(estimator, f"{index}/", parts)
            for index, (name, estimator) in enumerate(self.estimators.items())
        }
        description = {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}
        text = json.dumps(description | {"estimators": estimators}, indent=1, default=_plain)
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in {_DESCRIPTION: text.encode(), **parts}.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)

    @classmethod
    def load(cls, path: str | os.PathLike[str], job: str | None = None) -> Self:
        """Read and check a model, for `job` if given. Anything wrong is an InputError."""
        try:
            archive = zipfile.ZipFile(as_path(path))
        except OSError as error:
            raise InputError(path, (error.strerror or "cannot be read").lower()) from None
        except DAMAGE:
            raise InputError(path, "is not a cellsight model, or is cut short") from None
        try:
            with archive:
                description = _read_description(archive, path, job)
                description["estimators"] = {
                    name: _unpack(entry, f"{index}/", archive)
                    for index, (name, entry) in enumerate(description["estimators"].items())
                }
            model = cls(**{part.name: description[part.name] for part in fields(cls)})
            for notes in model.training_data, model.held_out, model.metadata:
                _expect(notes, dict)
            _expect(model.method, str)
        except DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(path, f"is a damaged model: {cause}") from None
        return model


def _read_description(archive: zipfile.ZipFile, path: object, job: str | None) -> dict[str, Any]:
    check_size(archive, path)
    description: dict[str, Any] = {}
    if _DESCRIPTION in archive.namelist():
        description = json.loads(read_part(archive, _DESCRIPTION))
    if description.get("format") != FORMAT:
        raise InputError(path, "is not a cellsight model")
    if (version := description["format_version"]) != FORMAT_VERSION:
        raise InputError(path, f"has model format {version}; this release reads {FORMAT_VERSION}")
    if job not in (None, description["job"]):
        raise InputError(path, f"is a model for {description['job']}, not for {job}")
    return description


def _pack(estimator: Estimator, folder: str, parts: dict[str, bytes]) -> dict[str, Any]:
    scorer = estimator.scorer
    entry = {
        "kind": next(name for name, kind in _KINDS.items() if isinstance(scorer, kind)),
        "features": estimator.features,
        "classes": estimator.classes,
        "scaled": estimator.scaling is not None,
    }
    values = {part.name: getattr(scorer, part.name) for part in fields(scorer)}
    for name, value in (values | {"scaling": estimator.scaling}).items():
        if isinstance(value, str):
            entry[name] = value
        elif value is not None:
            write_array(content := BytesIO(), value, allow_pickle=False)
            parts[f"{folder}{name}.npy"] = content.getvalue()
    return entry


def _unpack(entry: dict[str, Any], folder: str, archive: zipfile.ZipFile) -> Estimator:
    def array(name: str, dtype: Any) -> NDArray[Any]:
        values = read_numbers(archive, f"{folder}{name}.npy").astype(dtype, casting="equiv")
        if not np.isfinite(values).all():
            raise ValueError(f"its {name} is not finite")
        # A stored byte other than 0 or 1 is no Boolean.
        return values.view(np.uint8) != 0 if dtype is np.bool_ else values

    def names(key: str) -> tuple[str, ...]:
        return tuple(_expect(name, str) for name in _expect(entry[key], list))

    kind = _KINDS[entry["kind"]]
    parts: list[Any] = [
        entry[part.name] if part.type is str else array(part.name, _element_of(part.type))
        for part in fields(kind)
    ]
    scaling = array("scaling", np.float64) if entry["scaled"] else None
    return Estimator(names("features"), names("classes"), kind(*parts), scaling)


def _element_of(array_type: Any) -> Any:
    """NumPy's versions differ in how deep `NDArray[element]` keeps it."""
    return _element_of(inner[-1]) if (inner := get_args(array_type)) else array_type


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it has a {type(value).__name__} in place of a {kind.__name__}")
    return value


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
