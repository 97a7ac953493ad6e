"""A layer's table gives back exactly what it was given."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cuvee.parts.tables import TableWriter, concatenated, unpacked

SIGNED = st.integers(-(2**63), 2**63 - 1)
TEXT = st.text(st.characters(exclude_categories=()), max_size=3).filter(
    # Two halves of a pair, side by side, are one character to JSON.
    lambda text: sum("\ud800" <= character <= "\udfff" for character in text) < 2
)
ROW = st.tuples(SIGNED, st.integers(0, 2**64 - 1), st.booleans(), TEXT)
TYPES = {"row": np.int64, "hash": np.uint64, "flag": np.bool_, "detail": object}


@given(st.lists(st.lists(ROW, min_size=1, max_size=5), min_size=1, max_size=3))
def test_columns_come_back_as_they_were(batches):
    writer = TableWriter()
    for batch in batches:
        values = dict(zip(TYPES, zip(*batch, strict=True), strict=True))
        writer.add({name: np.array(values[name], dtype) for name, dtype in TYPES.items()})
    columns = concatenated(list(unpacked(writer.finish())))
    assert {name: values.dtype for name, values in columns.items()} == TYPES
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    assert list(rows) == [row for batch in batches for row in batch]
