"""A pretrained encoder as the user specifies it: its name or directory, and a prefix for every text."""

import os
from typing import Any, NamedTuple


class EncoderSpec(NamedTuple):
    name: str
    prefix: str = ""


def make_encoder_spec(encoder: Any, encoder_prefix: Any = None) -> EncoderSpec | None:
    """Validate the arguments `encoder` and `encoder_prefix`. Return None if there is no encoder.

    `encoder` may already be a spec, or the list that a spec in `DataFrame.attrs` becomes in a Parquet file.
    """
    if not isinstance(encoder_prefix, str | None):
        raise ValueError(f"encoder_prefix must be a string, such as 'query: ', got {encoder_prefix!r}.")
    if encoder is None:
        if encoder_prefix:
            raise ValueError(f"encoder_prefix={encoder_prefix!r} (--encoder-prefix) requires encoder= (--encoder).")
        return None
    match encoder:
        case str() | os.PathLike():
            return EncoderSpec(os.fspath(encoder), encoder_prefix or "")
        case (str(name), str(prefix)):
            return EncoderSpec(name, encoder_prefix or prefix)
    raise ValueError(f"encoder must be the name of a sentence-transformers model, or its folder, got {encoder!r}.")
