from itertools import islice, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from cuvee.sources import cuts
from cuvee.sources.readers import jsonl
from cuvee.spec.listing import SourceFile


class Bytes:
    def __init__(self, data):
        self.data, self.size = data, len(data)

    def read(self, start, end):
        return self.data[start:end]


def file(name, size):
    return SourceFile(name, size, f"sha256:{name}", uri=f"/{name}")


def sampled(files, seed=0):
    split_infos = [cuts.split_info_by_size(f, whole=f.name.endswith(".gz")) for f in files]
    return cuts.parts_in_sampled_order(files, split_infos, seed, files_at_once=8)


@settings(max_examples=400)
@given(
    st.lists(st.integers(0, 40), max_size=12),
    st.booleans(),
    st.sets(st.integers(1, 300), max_size=8),
    st.integers(1, 50),
    st.integers(1, 50),
)
def test_any_cuts_give_every_line_once(sizes, ends_open, places, longest, read_size):
    data = b"".join(b"%c" % (97 + i) * size + b"\n" for i, size in enumerate(sizes))
    data = data[:-1] if ends_open else data
    expected, offset = [], 0
    for line in data.split(b"\n"):
        if offset < len(data):
            expected.append((offset, None if len(line) > longest else line))
        offset += len(line) + 1
    found, before = [], (jsonl.BATCH_SIZE, jsonl._FIRST_OVERRUN)
    jsonl.BATCH_SIZE, jsonl._FIRST_OVERRUN = read_size, 2
    try:
        for start, end in pairwise(sorted({0, len(data)} | {p for p in places if p < len(data)})):
            for offset, run in jsonl.line_chunks(Bytes(data), start, end, longest):
                for line in [None] if run is None else run.split(b"\n"):
                    found.append((offset, None if line is None or len(line) > longest else line))
                    offset += len(line or b"") + 1
    finally:
        jsonl.BATCH_SIZE, jsonl._FIRST_OVERRUN = before
    assert found == expected


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_a_permutation_reaches_every_quarter_at_once(blocks, salt):
    order = cuts.permutation(blocks, salt).tolist()
    assert sorted(order) == list(range(blocks))
    assert blocks < 16 or {block * 4 // blocks for block in order[:8]} == {0, 1, 2, 3}


def test_the_permutation_is_the_same_in_every_version():
    assert cuts.permutation(12, 7).tolist() == [1, 8, 4, 10, 2, 6, 0, 7, 3, 9, 5, 11]


def test_parts_double_up_to_the_limit_and_cover_the_file():
    parts = list(sampled([file("a.jsonl", 2**30)]))
    assert [part.count for part in parts[:9]] == [1, 2, 4, 8, 16, 32, 64, 128, 128]
    assert sorted(block for part in parts for block in part.block_numbers()) == list(range(2048))
    assert max(part.size for part in parts) == cuts.PART_SIZE


def test_files_are_sampled_in_proportion_and_an_added_one_disturbs_nothing():
    files = [file(f"{n}.jsonl", 10**8 * (1 + 2 * (n % 2))) for n in range(200)]
    prefix = list(islice(sampled(files), 1100))
    large = sum(part.size for part in prefix if part.file.size > 10**8)
    assert 0.7 < large / sum(part.size for part in prefix) < 0.8
    added = file("new.jsonl", 10**8)
    assert [part for part in sampled([added, *files]) if part.file != added][:1100] == prefix


def test_a_small_sample_opens_few_compressed_files():
    files = [file(f"{n}.jsonl.gz", 10**8) for n in range(100)]
    assert len({part.file for part in islice(sampled(files), 80)}) == 8
