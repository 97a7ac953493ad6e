import pytest

from cuvee.core.errors import SourceError
from tests.support.data import table

TEXTS = ['She said "go", and left; twice.', "two\nlines", "naïve\ttab", "007"]
HEADER, BODY = ["id", "text"], [[n, text] for n, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("name", "content", "titles"),
    [
        ("semicolons.csv", table([HEADER, *BODY], ";", "utf-8-sig"), 0),
        ("tabs-in.csv", table([HEADER, *BODY], "\t"), 0),
        ("pipes.csv", table([HEADER, *BODY], "|"), 0),
        ("case.CSV", table([["ID", " Text "], *BODY]), 0),
        ("padded.csv", table([[*row, "", ""] for row in [HEADER, ["", ""], *BODY, ["", ""]]]), 0),
        ("one-column.csv", table([["text"], *([text] for text in TEXTS)], ";"), 0),
        ("hinted.csv", b"sep=;\r\n" + table([HEADER, *BODY], ";"), 1),
        ("titled.csv", table([["Export of text, March"], [], ["By", "ops"], HEADER, *BODY]), 2),
        ("titled-text.csv", table([["Text"], HEADER, *BODY]), 1),
        ("spaced.csv", table([HEADER, *BODY], "\x1e").replace(b"\x1e", b", "), 0),
        ("ctrl-z.csv", table([HEADER, *BODY]).rstrip() + b"\x1a", 0),
        ("joined.csv", table([HEADER, *BODY[:2], HEADER, *BODY[2:]]), 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables_as_spreadsheets_save_them(project, name, content, titles):
    built = project.build_file(content, name)
    assert built.texts() == TEXTS
    assert built.rows["dropped"] == ({"header_row": titles} if titles else {})


def test_a_table_row_knows_its_line_and_offset(project):
    data = table([HEADER, *BODY, [9, "stray", "cell"], [10], [11, ""], [12, "x" * 99]])
    built = project.build_file(data, "a.csv", max_record_size=50)
    assert [row["line"] for row in built.ledger()] == [2, 3, 5, 6, 7, 8, 9, 10]
    assert [data[row["offset"] :].partition(b",")[0] for row in built.ledger()[:4]] == [
        b"0",
        b"1",
        b"2",
        b"3",
    ]
    assert built.rows["dropped"] == {"empty": 1, "record_too_large": 1, "wrong_cell_count": 2}


def test_quotes_in_an_unquoted_tsv_are_text(project):
    built = project.build_file('id\ttext\n1\t"Go," she said\n2\t"\n3\tend\n', "a.tsv")
    assert built.texts() == ['"Go," she said', '"', "end"]


def test_a_tsv_that_may_or_may_not_be_quoted_asks(project):
    cut = table([HEADER, *BODY[:2]], "\t")[:-4]
    with pytest.raises(SourceError, match=r"line 3: .*cut short\n\nhint: .*`quoted_cells`"):
        project.build_file(cut, "a.tsv")
    inches = 'id\ttext\n1\t"Open\n2\tplain\n3\ta nail of 5"\n'
    with pytest.raises(SourceError, match="line 2: a quote opens a cell that swallows whole rows"):
        project.build_file(inches, "a.tsv")
    as_text = project.build_file(inches, "a.tsv", quoted_cells=False)
    assert as_text.texts() == ['"Open', "plain", 'a nail of 5"']
    assert len(project.build_file(inches, "a.tsv", quoted_cells=True).texts()) == 1


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (table([HEADER, *BODY], encoding="cp1252"), "not UTF-8 at line 5\n\nhint: .*CSV UTF-8"),
        (b'id,text\n1,"never closed\n2,fine\n', "line 2: unexpected end of data"),
        (b"id;body\n1;x\n", "no column `text`; it has id, body"),
        (b"text,Text\na,b\n", "two columns named `text`"),
        (b"id,text\n1,a\0b\n", "has NUL or other control bytes"),
    ],
    ids=["encoding", "quote", "column", "twice", "nul"],
)
def test_a_table_that_cannot_be_read_names_the_cause(project, content, problem):
    with pytest.raises(SourceError, match=problem):
        project.build_file(content, "a.csv")


@pytest.mark.parametrize(
    ("unit", "texts", "lines"),
    [
        ("line", ["one", "  two", "three"], [2, 3, 6]),
        ("paragraph", ["one\n  two", "three"], [2, 6]),
        ("file", ["one\n  two\n\n \nthree"], [2]),
    ],
)
def test_plain_text(project, unit, texts, lines):
    built = project.build_file("\r\none\r\n  two\n\n \nthree\n", "a.txt", text_documents=unit)
    assert (built.texts(), [row["line"] for row in built.ledger()]) == (texts, lines)


def test_bad_lines_of_text_are_dropped_alone(project):
    data = b"first\ncaf\xe9\n" + b"x" * 500 + b"\n" + b'"' * 40 + b"\nlast"
    built = project.build_file(data, "a.txt", max_record_size=40)
    assert built.texts() == ["first", '"' * 40, "last"]
    assert built.rows["dropped"] == {"invalid_unicode": 1, "record_too_large": 1}


def test_notes_beside_the_data_are_not_data(project):
    for name in ("a.txt", "README.txt", "dataset_info.json"):
        project.write(f"folder/{name}", name)
    project.blend("folder")
    built = project.build()
    assert built.texts() == ["a.txt"]
    assert "passes over README.txt, dataset_info.json" in built.result.warnings[0]
