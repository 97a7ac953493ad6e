"""Now `cuvee.core.errors`."""

from cuvee.core.errors import (
    BlendError,
    CuveeError,
    NewerFormatError,
    QualityError,
    SourceError,
    StoreError,
    TokenizerError,
    TrainingError,
    TransientError,
    about,
    about_source,
    damaged_file,
    some_of,
    suggest,
)

__all__ = [
    "BlendError",
    "CuveeError",
    "NewerFormatError",
    "QualityError",
    "SourceError",
    "StoreError",
    "TokenizerError",
    "TrainingError",
    "TransientError",
    "about",
    "about_source",
    "damaged_file",
    "some_of",
    "suggest",
]
