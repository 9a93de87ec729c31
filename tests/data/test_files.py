import gzip

import pandas as pd
import pytest

import pyrotensor as pt

CLEAN = (
    "user,item,day,rating\n007,São Paulo,2024-01-13,1.5\nNA,Oslo,2024-02-01,-2.25\n007,Oslo,2024-01-02,1200\n"
)
EXPECTED = [
    ["007", "São Paulo", pd.Timestamp("2024-01-13"), 1.5],
    ["NA", "Oslo", pd.Timestamp("2024-02-01"), -2.25],
    ["007", "Oslo", pd.Timestamp("2024-01-02"), 1200.0],
]


def dates(*spelt):
    text = CLEAN
    for iso, other in zip(["2024-01-13", "2024-02-01", "2024-01-02"], spelt, strict=True):
        text = text.replace(iso, other)
    return text


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace("1200", '"1,200.00"'),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "a title": "Ratings, 2024\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("user,item,day,rating", "User,ITEM,Day,Rating"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "day first": dates("13.01.2024", "01.02.2024", "02.01.2024"),
    "month first": dates("1/13/2024", "2/1/2024", "1/2/2024"),
    "month names": dates("13 Jan 2024", '"February 1, 2024"', "02-Jan-24"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(saved_as))
        data = pt.Observations.read(tmp_path / "table.csv", ["user", "item"], "rating", "day", **options)
        return data.to_frame().to_numpy().tolist()

    return read


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text) == EXPECTED


def test_an_unclear_date_names_the_option_that_settles_it(read):
    text = dates("03/01/2024", "01/02/2024", "02/01/2024")
    with pytest.raises(pt.DataError, match="line 2: '03/01/2024'.*dayfirst"):
        read(text)
    assert read(text, dayfirst=True)[0][2] == pd.Timestamp("2024-01-03")
    assert read(text, dayfirst=False)[0][2] == pd.Timestamp("2024-03-01")


def test_an_unclear_number_names_the_option_that_settles_it(read):
    text = "user;item;day;rating\na;b;1;1,234\na;c;2;5\n"
    with pytest.raises(pt.DataError, match="line 2: '1,234'.*decimal"):
        read(text)
    assert (read(text, decimal=",")[0][3], read(text, decimal=".")[0][3]) == (1.234, 1234)


def test_another_encoding_names_the_option_that_settles_it(read):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(pt.DataError, match="not UTF-8.*encoding"):
            read(CLEAN, encoding)
        assert read(CLEAN, encoding, encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("user,item,day,rating\n", "no rows"),
        (CLEAN.replace("rating", "stars"), "'rating'; choose from 'user', 'item', 'day', 'stars'"),
        (CLEAN.replace("-2.25", "good"), "'rating', line 3: 'good' is not a number"),
        (CLEAN.replace("-2.25", "-2,25"), "line 3 has 5 cell"),
        (CLEAN.replace("NA,", ","), "'user', line 3: the label is missing"),
        (CLEAN.replace("NA,", '"NA,'), "line 3: a quote is never closed"),
        (CLEAN.replace("2024-02-01", "soon"), "'day', line 3: 'soon'"),
        (CLEAN.replace("day,", "day,rating,", 1), "two columns"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(pt.DataError, match=message):
        read(text)


def test_an_empty_value_is_unobserved(read):
    with pytest.warns(UserWarning, match="1 row"):
        assert read(CLEAN + "x,y,2024-03-03,\n") == EXPECTED


def test_ids_are_numbers_only_where_nothing_is_lost(read):
    rows = read("user,item,day,rating\n1000000000000001,1.1,1,1\n17,1.10,2,2\n")
    assert [row[:2] for row in rows] == [[10**15 + 1, "1.1"], [17, "1.10"]]


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame(EXPECTED, columns=["user", "item", "day", "rating"])
    frame.to_parquet(tmp_path / "table.parquet")
    data = pt.Observations.read(tmp_path / "table.parquet", ["user", "item"], "rating", "day")
    assert data.to_frame().to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz"])
def test_frostt_files_have_no_header(tmp_path, name):
    text = b"# a comment\n1 1 2 1.5\n3  2\t1 -4\n"
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    rows = [[1, 1, 2, 1.5], [3, 2, 1, -4]]
    assert pt.Observations.read(tmp_path / name).to_frame().to_numpy().tolist() == rows
    named = pt.Observations.read(tmp_path / name, ["a", "b", "c"], "y").to_frame()
    assert (list(named), named.to_numpy().tolist()) == (["a", "b", "c", "y"], rows)
    with pytest.raises(pt.DataError, match="3 columns"):
        pt.Observations.read(tmp_path / name, ["a", "b"], "y")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(pt.DataError, match="nowhere.csv"):
        pt.Observations.read(tmp_path / "nowhere.csv", ["a", "b"])
