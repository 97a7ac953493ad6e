"""Arrow columns to and from numpy.

pyarrow's own converters import pandas, which costs a worker half a second and 50 MiB.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def numbers(rows: pa.Table, column: str) -> NDArray[Any]:
    """A column of numbers or flags that has no nulls. The array may be read-only."""
    values = rows[column].combine_chunks()
    if values.type == pa.bool_():
        return np.from_dlpack(values.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(values)


def label_codes(rows: pa.Table, column: str) -> tuple[NDArray[np.int32], list[str]]:
    """A label column as indexes into a list of names, with -1 for null."""
    labels = rows[column].combine_chunks()
    valid = np.from_dlpack(labels.is_valid().cast(pa.uint8()))
    codes = np.frombuffer(labels.indices.buffers()[1] or b"", np.int32)
    codes = codes[labels.offset : labels.offset + len(labels)]
    return np.where(valid, codes, -1).astype(np.int32), labels.dictionary.to_pylist()


def label_counts(rows: pa.Table, column: str) -> Counter[str]:
    """How many rows have each reason, in a column that joins a row's reasons with commas."""
    codes, names = label_codes(rows, column)
    counts: Counter[str] = Counter()
    for name, count in zip(
        names, np.bincount(codes + 1, minlength=len(names) + 1)[1:], strict=True
    ):
        for reason in name.split(",") if count else ():
            counts[reason] += int(count)
    return counts


def labels_at(count: int, labels: Mapping[int, str]) -> pa.DictionaryArray:
    """A label column of `count` rows, which is null except at the given indexes."""
    names = {name: code for code, name in enumerate(sorted(set(labels.values())))}
    codes = np.full(count, -1, np.int32)
    codes[list(labels)] = [names[label] for label in labels.values()]
    return dictionary(codes, list(names))


def dictionary(codes: NDArray[Any], names: list[str]) -> pa.DictionaryArray:
    """The reverse of `label_codes`."""
    encoded = [name.encode(errors="replace") for name in names]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    strings = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    indices = [_bits(codes >= 0), pa.py_buffer(np.maximum(codes, 0).astype(np.int32))]
    return pa.DictionaryArray.from_arrays(
        pa.Array.from_buffers(pa.int32(), len(codes), indices),
        pa.Array.from_buffers(pa.string(), len(names), strings),
    )


def array(values: Any) -> pa.Array:
    """A numpy array as an Arrow one. Anything else is returned as it is."""
    if not isinstance(values, np.ndarray):
        return values
    data = _bits(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
