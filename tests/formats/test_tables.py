"""Text and CSV files, as people save them and as they get them wrong."""

import csv
import io

import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.evaluation.data.tables import read_rows
from edge_tta.formats.text import read_text

COLUMNS = {"file": (), "label": ()}
EXPECTED = [[f"{number}.png", "cat"] for number in range(6)]


def read(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return [cells for _, cells in read_rows(tmp_path / "t.csv", COLUMNS)]


def typed(remarks, delimiter):
    rows = [[*cells, remarks.get(number, "")] for number, cells in enumerate(EXPECTED)]
    return "".join(delimiter.join(row) + "\r\n" for row in [["file", "label", "remark"], *rows])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["é", "Käfer, 5 €\r\n“naïve”", "\n"])
def test_text_reads_however_it_was_saved(text, encoding, tmp_path):
    mark = "\ufeff" * (encoding == "utf-16-be")
    (tmp_path / "t").write_bytes((mark + text).encode(encoding))
    assert read_text(tmp_path / "t", "file") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_reads_in_silence(encoding, tmp_path, caplog):
    (tmp_path / "t").write_bytes("".encode(encoding))
    assert read_text(tmp_path / "t", "file") == "" and not caplog.records


@pytest.mark.parametrize("data", [bytes(range(256)), "ab".encode("utf-16-le"), b"a\x81\x8d\x90"])
def test_what_is_no_such_text_is_refused(data, tmp_path):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises(EdgeTTAError, match="Save it as UTF-8"):
        read_text(tmp_path / "t", "file")


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "remarks",
    [
        {1: '"dim'},
        {1: '"dim', 4: '"wet" I think'},
        {1: '"dim', 2: 'a pipe of 5"'},
        {1: '"dim', 3: "x" * 70_000, 4: "x" * 70_000},
    ],
)
def test_a_quotation_mark_that_joins_rows_is_named(remarks, delimiter, tmp_path):
    with pytest.raises(EdgeTTAError, match="line 3: a cell starts with a quotation mark"):
        read(tmp_path, typed(remarks, delimiter))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "remark", ['"dim" I think', 'a pipe of 5"', '"dim, wet" ', '"dim\nwet, or not"', '"a; ""b"""']
)
def test_a_quotation_mark_that_joins_nothing_is_read(remark, delimiter, tmp_path):
    assert read(tmp_path, typed({1: remark}, delimiter)) == EXPECTED


def test_typed_remarks_never_hide_a_row(tmp_path):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        remarks = {n: "".join(random.choice(list('ab "'), random.integers(4))) for n in range(6)}
        try:
            assert read(tmp_path, typed(remarks, random.choice(list(",;\t")))) == EXPECTED
            outcomes.add("read")
        except EdgeTTAError as error:
            assert "quotation mark" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_what_a_spreadsheet_writes_is_read(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(300):
        text = io.StringIO()
        remarks = ("".join(random.choice(list('ab ,;|"'), 6)) + "\nlater" for _ in EXPECTED)
        writer = csv.writer(
            text,
            delimiter=random.choice(list(",;\t")),
            quoting=int(random.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])),
        )
        writer.writerow(["file", "label", "remark"])
        writer.writerows([*cells, remark] for cells, remark in zip(EXPECTED, remarks, strict=True))
        assert read(tmp_path, text.getvalue()) == EXPECTED
