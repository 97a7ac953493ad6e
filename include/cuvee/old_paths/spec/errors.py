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
    damaged_file,
    suggest,
)
from cuvee.core.errors import abbreviate as some_of
from cuvee.core.errors import error_context as about
from cuvee.core.errors import source_context as about_source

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
