"""The model file: an uncompressed zip of `manifest.json` and NumPy arrays."""

import json
import math
import os
import zipfile
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mltorch.core.base import MultiLabelClassifier
from mltorch.core.cloning import set_where_taken
from mltorch.features.embedding import Embedding
from mltorch.features.estimator import TableClassifier
from mltorch.output.files import PathLike, atomic, check_replaceable
from mltorch.persistence.codec import Decoder, Encoder, UntrustedModel
from mltorch.persistence.migrations import FORMAT, migrate
from mltorch.persistence.validation import check_fitted_state, check_trial_prediction
from mltorch.runtime.devices import read_device
from mltorch.runtime.memory import is_out_of_memory
from mltorch.runtime.versions import library_versions
from mltorch.version import __version__

_MANIFEST = "manifest.json"


def save_model(
    model: Any, path: PathLike, *, feature_names: Sequence[str] | None = None, label_names: Sequence[str] | None = None
) -> None:
    """Write a fitted mltorch estimator. It replaces an earlier model at once or not at all, and no other file.

    The names in frames, tags and datasets are stored by themselves; give those of other data here. A base learner other
    than C4.5 and scikit-learn's trees and forests needs the `skops` extra.
    """
    if not isinstance(model, TableClassifier):
        raise ValueError(
            f"save_model takes one of mltorch's estimators, or a subclass of one, got {type(model).__name__}."
        )
    model._check_fitted()
    check_model_path(path)
    model = copy(model)
    if feature_names is not None:
        model.schema_ = replace(model.schema_, names=_names("feature_names", feature_names, model.n_features_in_))
    if label_names is not None:
        model.label_names_ = _names("label_names", label_names, len(model.classes_))
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:

        def store(value: np.ndarray | bytes) -> str:
            name = f"{len(archive.filelist)}.{'skops' if isinstance(value, bytes) else 'npy'}"
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(value) if isinstance(value, bytes) else np.lib.format.write_array(
                    member, value, allow_pickle=False
                )
            return name

        encoder = Encoder(store)
        manifest: dict[str, Any] = {"mltorch_model": FORMAT, "written_by": __version__, "libraries": library_versions()}
        manifest["model"] = encoder.encode(model)
        archive.writestr(_MANIFEST, json.dumps(manifest))
        archive.close()
        if encoder.own_classes:
            _check_reloads(temporary, encoder.own_classes)


def _check_reloads(path: Path, own_classes: list[type]) -> None:
    """A user's subclass may keep something that the file does not hold. That must show now, while it can be mended."""
    try:
        load_model(path, device="cpu", trusted=own_classes)
    except UntrustedModel:
        return
    except ValueError as error:
        raise ValueError(
            f"The model would not load again ({error.__cause__}). What {own_classes[0].__name__} learns must be in "
            "attributes whose names end with an underscore, and do not start with one."
        ) from error


def stored_versions(path: PathLike) -> dict[str, str]:
    """Of the format, and of the libraries that wrote a file that `load_model` has opened."""
    with zipfile.ZipFile(path) as archive:
        manifest = _read_manifest(archive)
    found = {"model format": manifest["mltorch_model"], "mltorch": manifest.get("written_by")}
    return {str(name): str(version) for name, version in (found | manifest.get("libraries", {})).items()}


def check_model_path(path: PathLike) -> None:
    """Refuse to replace a file that is no model. A damaged model is known by its ending or its first member."""
    if Path(path).suffix != ".mltorch":
        check_replaceable(path, "an mltorch model", rb"(?s)\APK\x03\x04.{26}0\.(npy|skops)")


def check_storable(model: Any) -> None:
    """Fail now, and not after fitting, if saving this model will need an extra that is not installed."""
    Encoder(lambda _: "").encode(model)


def _names(argument: str, names: Sequence[str], count: int) -> list[str]:
    if len(names) != count:
        raise ValueError(f"{argument} must have {count} names, got {len(names)}.")
    return [str(name) for name in names]


def load_model(
    path: PathLike, *, device: str = "auto", trusted: Collection[str | type] = (), encoder: PathLike | None = None
) -> Any:
    """Read a model that `save_model` wrote, on whichever device. No code from the file is run.

    `trusted` lists the classes, or their full names, of your own methods and of base learners that skops does not know
    to be safe. A model's pretrained encoder is looked for on this machine alone. Give its name as `encoder` to
    allow its download, or give a directory that holds a copy of it.
    """
    read_device(device)
    model = None
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _read_manifest(archive)
                if manifest["mltorch_model"] in range(1, FORMAT + 1):
                    migrate(manifest["model"], manifest["mltorch_model"])
                    model = _read_model(archive, manifest["model"], trusted)
                newer = int(manifest["mltorch_model"]) > FORMAT
        except (ImportError, UntrustedModel):
            raise
        except Exception as error:  # a file can be wrong in more ways than can be listed
            if is_out_of_memory(error):
                raise
            raise ValueError(f"{path} is damaged, or is not an mltorch model: {error}") from error
    if model is not None:
        return _move(model if encoder is None else _with_encoder(model, encoder), device)
    advice = "Upgrade mltorch." if newer else "The file is damaged."
    raise ValueError(
        f"{path} has model format {manifest['mltorch_model']}, and this mltorch reads formats up to {FORMAT}. {advice}"
    )


def open_model(
    model: Any, trusted: Collection[str | type], encoder: PathLike | None, device: str, n_jobs: int | None
) -> tuple[Any, list[Path]]:
    """A fitted multi-label estimator as it is, or else loaded from its path; and that path, if any."""
    files = [Path(model)] if isinstance(model, str | os.PathLike) else []
    if files:
        model = set_where_taken(load_model(model, device=device, trusted=trusted, encoder=encoder), n_jobs=n_jobs)
    if not isinstance(model, MultiLabelClassifier):
        raise ValueError(f"This needs one of mltorch's multi-label estimators, got {type(model).__name__}.")
    model._check_fitted()
    return model, files


def _with_encoder(model: TableClassifier, name: PathLike) -> TableClassifier:
    """An encoder from the Hub is fetched at the revision of training. A directory must hold that same encoder."""
    parts = [part for _, part in model.schema_.text_parts if isinstance(part, Embedding)]
    if not parts:
        raise ValueError("An encoder is given, but the model was trained without one.")
    candidate = Embedding.named(name, parts[0].revision if str(name) == parts[0].name else None)
    for part in parts:
        part.relocate(candidate)
    return model


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it is compressed")
    return json.loads(archive.read(_MANIFEST))


def _read_model(archive: zipfile.ZipFile, node: Any, trusted: Collection[str | type]) -> Any:
    unread = set(archive.namelist())

    def fetch(name: str) -> np.ndarray | bytes:
        unread.remove(name)  # once only, so that a small file cannot fill the memory
        if name.endswith(".skops"):
            return archive.read(name)
        return _read_array(archive, name)

    model = Decoder(fetch, trusted).decode(node)
    if not isinstance(model, TableClassifier):
        raise ValueError("it holds no estimator")
    check_fitted_state(model)
    check_trial_prediction(_move(model, "cpu"))
    return model


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """The header is checked before anything is allocated, so that a wrong shape is not reported as lack of memory."""
    with archive.open(name) as member:
        is_version_1 = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise ValueError(f"{name} declares shape {shape}, which exceeds its size")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # the checksum is compared at the end
    return array


def _move(model: TableClassifier, device: str) -> Any:
    inner = getattr(model, "estimator", None)
    if isinstance(inner, TableClassifier):
        _move(inner, "auto")
    return set_where_taken(model, device=device)
