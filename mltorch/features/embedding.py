"""A text column as the vectors of a pretrained encoder, by sentence-transformers."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mltorch.columns.encoder_spec import make_encoder_spec
from mltorch.columns.table import Cells
from mltorch.output.progress import progress
from mltorch.runtime.checks import import_extra
from mltorch.runtime.devices import CPU, place
from mltorch.runtime.precision import use_full_precision
from mltorch.runtime.threads import spans

_LONGEST = 20_000  # characters, which is past any such encoder's own limit
_AT_ONCE = 512
_STEPS_PER_TEXT = 5_000_000
_PROBE_TEXT, _FINGERPRINT_LENGTH = "a", 32
_FINGERPRINT_TOLERANCE = 1e-5  # Float32 rounding moves a component of a unit vector by about 1e-7.


class Embedded(NamedTuple):
    """Texts that a study has embedded once for all its folds."""

    encoder: "Embedding"
    places: dict[str, int]
    vectors: np.ndarray


_ready: ContextVar[Mapping[Any, Embedded] | None] = ContextVar("embedded texts", default=None)


@contextmanager
def using(embedded: Mapping[Any, Embedded]) -> Iterator[None]:
    """Within it, these texts are looked up, by the spec with which their encoder was given."""
    token = _ready.set(embedded)
    try:
        yield
    finally:
        _ready.reset(token)


@dataclass
class Embedding:
    """Vectors have length 1, but that of an empty text is 0."""

    name: str  # on the Hugging Face Hub, or a folder's whole path
    revision: str  # the commit, or a digest of the folder's files
    width: int
    prefix: str = ""  # put before each text
    # Identifies a copy of a Hub encoder in any directory. Older model files have none.
    fingerprint: list[float] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        self._local_copy: tuple[str, str] | None = None  # A directory and its digest. It is not saved.

    @classmethod
    def named(cls, encoder: Any, revision: str | None = None) -> "Embedding":
        """The encoder that the user has named, or its `EncoderSpec`. This is the only place where one is downloaded."""
        spec = make_encoder_spec(encoder)
        assert spec
        for key, embedded in (_ready.get() or {}).items():
            if make_encoder_spec(key) == spec:
                return embedded.encoder
        is_directory = Path(spec.name).expanduser().is_dir()
        name = str(Path(spec.name).expanduser().resolve()) if is_directory else spec.name
        revision = _digest(Path(name)) if is_directory else _download(name, revision)
        model = _load(name, revision)
        vector = _encode_texts(model, [_PROBE_TEXT], "", CPU)[0]
        fingerprint = [*vector[:_FINGERPRINT_LENGTH].tolist(), float(min(model.max_seq_length or 0, _LONGEST))]
        return cls(name, revision, len(vector), spec.prefix, fingerprint)

    def relocate(self, candidate: "Embedding") -> None:
        """Use `candidate` from now on, or raise ValueError if it is not the encoder of training.

        A copy of a Hub encoder serves only this process: a saved model still names the Hub's commit.
        """
        if candidate.revision == self.revision:
            self.name = candidate.name
        elif not _is_digest(self.revision) and _is_digest(candidate.revision) and self._matches_copy(candidate):
            self._local_copy = candidate.name, candidate.revision
        else:
            raise ValueError(
                f"The model was trained with {self.name} at {self.revision}, and {candidate.name} is not that."
            )

    def _matches_copy(self, candidate: "Embedding") -> bool:
        if self.fingerprint is None:
            return self.revision in _read_commits(Path(candidate.name))
        return candidate.width == self.width and np.allclose(
            candidate.fingerprint or [], self.fingerprint, rtol=0, atol=_FINGERPRINT_TOLERANCE
        )

    def names(self) -> list[str]:
        return [f"[{at}]" for at in range(self.width)]

    def transform(self, texts: Cells, device: torch.device | None = None) -> np.ndarray:
        """`device` is None for "auto"."""
        own = _cleaned(texts)
        ready = next((each for each in (_ready.get() or {}).values() if each.encoder == self), None)
        if ready is None or not all(text in ready.places for text in own):
            ready = self.embed(own, device)
        return ready.vectors[[ready.places[text] for text in own]]

    def embed(self, texts: list[str], device: torch.device | None) -> Embedded:
        """Each distinct text once, the shortest first, so that a batch needs little padding."""
        distinct = sorted({"", *texts}, key=lambda text: (len(text), text))
        vectors = np.zeros((len(distinct), self.width), np.float32)
        with progress("Embedding texts", len(distinct), len(distinct) > _AT_ONCE) as show:
            for part in spans(len(distinct), _AT_ONCE, 1):
                model = _load(*(self._local_copy or (self.name, self.revision)))
                target_device = device or place(len(distinct) * _STEPS_PER_TEXT)
                vectors[part] = _encode_texts(model, distinct[part], self.prefix, target_device)
                show(part.stop)
        return Embedded(self, dict(zip(distinct, range(len(distinct)), strict=True)), vectors)


def embed_columns(name: Any, columns: list[Cells], device: torch.device | None) -> Embedded:
    return Embedding.named(name).embed([text for cells in columns for text in _cleaned(cells)], device)


def _encode_texts(model: Any, texts: list[str], prefix: str, device: torch.device) -> np.ndarray:
    """Return unit vectors of shape (texts, width), computed in float32 whatever the caller's PyTorch settings are."""
    with use_full_precision(device), CPU:  # The tokenizer creates its tensors on the default device.
        return model.encode(
            texts,
            prompt=prefix or None,
            device=str(device),
            normalize_embeddings=True,
            show_progress_bar=False,
            batch_size=64,
        )


def _is_digest(revision: str) -> bool:
    """Whether `revision` is the digest of a directory, and not a commit."""
    return revision.startswith("sha256:")


def _read_commits(directory: Path) -> set[str]:
    """Return the commits that `directory` claims: its name in the Hub's cache, or what `--local-dir` recorded."""
    metadata_files = directory.glob(".cache/huggingface/download/*.metadata")
    return {directory.name, *(path.read_text().partition("\n")[0] for path in metadata_files)}


def _cleaned(texts: Cells) -> list[str]:
    return [(text or "").strip()[:_LONGEST] for text in texts.to_pylist()]


def _open(name: str, **options: Any) -> Any:
    library = import_extra("sentence_transformers", "encoders", "A pretrained encoder")
    logging = import_extra("transformers.utils.logging", "encoders", "A pretrained encoder")
    shows_bars = logging.is_progress_bar_enabled()
    try:
        if options.get("local_files_only"):
            logging.disable_progress_bar()
        # A checkpoint would keep its dtype. bfloat16 and float16 are slow on most CPUs, and depend on the batch.
        with torch.inference_mode(False), CPU:
            return library.SentenceTransformer(name, device="cpu", trust_remote_code=False, **options).float()
    finally:
        if shows_bars:
            logging.enable_progress_bar()


def _download(name: str, revision: str | None) -> str:
    """Returns the commit."""
    try:
        _open(name, revision=revision)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"The encoder {name!r} is no folder, and could not be had from the Hub: {reason}") from None
    hub = import_extra("huggingface_hub", "encoders", "A pretrained encoder")
    cache = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
    for full in (name, f"sentence-transformers/{name}")[: 1 if "/" in name else 2]:  # as the library completes it
        for file in ("modules.json", "config.json"):
            if isinstance(path := hub.try_to_load_from_cache(full, file, cache, revision), str):
                return Path(path).parent.name
    raise ValueError(f"The revision of the encoder {name!r} is unknown. Save it to a folder, and name that.")


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".json", ".safetensors", ".bin", ".txt", ".model") and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


@lru_cache(2)
def _load(name: str, revision: str) -> Any:
    """From this machine alone: a model file must not be able to start a download."""
    advice = "Give its name, or its folder's new place, as load_model's encoder= (--encoder)."
    if not _is_digest(revision):
        try:
            return _open(name, revision=revision, local_files_only=True)
        except (OSError, ValueError):
            raise ValueError(f"The model's encoder, {name!r} at {revision}, is not on this machine. {advice}") from None
    if not Path(name).is_dir() or _digest(Path(name)) != revision:
        raise ValueError(f"The model's encoder, in {name}, is gone or has changed since training. {advice}")
    try:
        return _open(name, local_files_only=True)
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} does not hold a sentence-transformers model: {error}") from None
