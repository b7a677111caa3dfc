import csv
import io
import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boostcl_jax.errors import UserError
from boostcl_jax.sources.labelled import read_source
from boostcl_jax.sources.names import normalise_name
from boostcl_jax.sources.tables import guarded

CLEAN = [("a/1.png", "007"), ("b/2.png", "caf\u00e9")]


@pytest.fixture
def read(make_files):
    root = make_files("a/1.png", "b/2.png", "@c.png", "e\u0301.png")

    def read(text, name="labels.csv", **options):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        names, found = read_source(root / name, **options)
        paths = (path.absolute().relative_to(root).as_posix() for path in found.images)
        return list(zip(paths, (names[label] for label in found.labels), strict=True))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,007\nb/2.png,caf\u00e9\n",
        "\ufeffPath;LABEL\r\nb/2.png;cafe\u0301\r\na/1.png;007",
        "path\tlabel\ra/1.png\t007\rb/2.png\tcaf\u00e9\r",
        'Photos, 5" wide\n,,\n\n path , label ,\n\na/1.png , 007 ,\n,,\n"b/2.png", "caf\u00e9",\n',
        "sep=;\nlabel;note;path\n007;a, b;a\\1.png\ncaf\u00e9;;.\\b\\2.png\n",
        "path,label,split\na/1.png,007,train\nb/2.png,caf\u00e9,Training\n",
        ",File Name,Class\n0,a/1.png,007\n1,b/2.png,caf\u00e9\n",
        "path,label,class\na/1.png,007,0\npath,label,class\nb/2.png,caf\u00e9,1\na/1.png,007,0\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text) == CLEAN


def test_a_table_gives_what_its_folder_gives(make_files):
    files = ["a/x/1.png", "a/x.png", "a/x y/1.png", "a/10.png", "a/2.png", "b/1.png"]
    root = make_files(*(f"photos/{name}" for name in files))
    (root / "t.tsv").write_text("path\tlabel\n" + "".join(f"photos/{name}\t{name[0]}\n" for name in reversed(files)))
    (names, table), (expected, folder) = read_source(root / "t.tsv"), read_source(root / "photos")
    assert (names, table.images, table.labels.tolist()) == (expected, folder.images, folder.labels.tolist())


def test_words_for_nothing_stay_text_and_paths_match_in_either_unicode_form(read):
    assert read("path,label\na/1.png,NA\n\u00e9.png,null\n") == [("a/1.png", "NA"), ("e\u0301.png", "null")]


def test_every_faulty_row_is_named(read):
    with pytest.raises(UserError) as error:
        read("Title\npath,label\na/1.png,x\n\ngone.png,x\nb/2.png, \nb/../a/1.png,y\n,x\n@c.png,#N/A\nb,x\n")
    expected = {5: "gone.png", 6: "label is blank", 7: "'x' in row 3", 8: "path is blank", 9: "#N/A", 10: "no file"}
    for line, (number, reason) in zip(str(error.value).splitlines()[1:], expected.items(), strict=True):
        assert f"Row {number}: " in line and reason in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row.*empty"),
        ("a/1.png,x,y\n", "no header row.*path and label.*a/1.png,x,y"),
        ("path,label\n", "no rows"),
        ("row,label\n1,x\n", "'row,label', with no column path"),
        ("filename, x, y\na/1.png, 1, 2\n", "no column label.*ones and zeros"),
        ("filename, x, y\na/1.png, 1, 1\nb/2.png,0,0", "(?s)Row 2: it has a 1 under 2.*Row 3: it has a 1 under 0"),
        pytest.param(f"path,label\na/1.png,{'x' * 140_000}\n", "Row 2: .*limit of 131,072", id="a long cell"),
        pytest.param(f"path,label\n\na/1.png,x{',' * 500}y\n", "Row 3: .*more cells", id="a long row"),
        ('path,label\na/1.png,"x\nb/2.png,"y\n', "Row 2: a quotation mark"),
        ("path,label,Set\na/1.png,x,Training\nb/2.png,x,test\n", "splits test and train.*table of its own"),
        ('image,choice\na/1.png,"{""choices"": [""x"", ""y""]}"\n', "Row 2: the label is a list"),
        ("path,label\na/1.png,1\nb/2.png,1.0\n", "--same '1.0=1'"),
        ("path,label,Label\na/1.png,x,y\n", "several columns.*'label', 'Label'"),
        ("file,image,label\na/1.png,a/1.png,y\n", "several columns.*'file', 'image'"),
        ("path,label\na/1.png,red, ripe\n", "Row 2: .*more cells"),
        ('path,label\na/1.png,"x\nb/2.png,y\n', "Row 2: a quotation mark"),
        ("path,label\n" + "gone.png,x\n" * 50, "and 30 more"),
        ("path,label,confidence\na/1.png,unknown,0.1\n", "Every row"),
    ],
)
def test_what_is_no_usable_table_is_explained(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_missing_table_is_not_called_a_folder(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*gone\.csv: No such file"):
        read_source(tmp_path / "gone.csv")


def test_corrected_predictions_are_learnable(read, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    text = "path;label;confidence;unknown;label_2\na/1.png;unknown;0,3;WAHR;x\nb/2.png;fixed;0,4;WAHR;x\n"
    assert read(text + "'@c.png;'=x;0,9;FALSCH;y\n", "out/p.csv") == [("@c.png", "=x"), ("b/2.png", "fixed")]
    assert "working directory" in caplog.text and "Left out 1 row" in caplog.text


def test_the_tables_own_folder_comes_before_the_working_directory(read, make_files, monkeypatch):
    monkeypatch.chdir(make_files("out/a/1.png"))
    assert read("path,label\na/1.png,x\n", "out/p.csv") == [("out/a/1.png", "x")]


def test_a_class_may_be_named_unknown(read):
    text = "path,label,confidence,unknown\na/1.png,unknown,0.3,True\nb/2.png,unknown,0.9,False\n"
    assert read(text, known=["unknown"]) == read(text, same={"unknown": "unknown"}) == [("b/2.png", "unknown")]
    assert read("path,label\na/1.png,unknown\n") == [("a/1.png", "unknown")]


def test_a_number_that_a_spreadsheet_rewrote_is_no_new_class(read):
    text = "path,label\na/1.png,7\n"
    with pytest.raises(UserError, match="--same '7=007'"):
        read(text, known=["007"])
    assert read(text, known=["007"], same={"7": "007"}) == [("a/1.png", "007")]
    assert read(text, known=["007", "7"]) == read(text, known=["007"], distinct=True) == [("a/1.png", "7")]


def test_accents_that_a_spreadsheet_garbled_are_no_new_class(read):
    with pytest.raises(UserError, match="--same 'caf\u00c3\u00a9=caf\u00e9'"):
        read("path,label\na/1.png,caf\u00c3\u00a9\n", known=["caf\u00e9"])


def test_any_known_name_survives_a_round_trip(read):
    @settings(derandomize=True, deadline=None, max_examples=60, database=None)
    @given(st.text("'\"=-@,;|\t\r\n a7\u732b\u0301", min_size=1).filter(str.strip), st.sampled_from(",;\t"))
    def check(name, separator):
        text = io.StringIO()
        rows = [["path", "label"], [guarded("@c.png"), guarded(name)]]
        csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        assert read(text.getvalue(), known=[normalise_name(name)]) == [("@c.png", normalise_name(name))]

    check()


def test_absolute_paths(read, tmp_path):
    assert read(f"path,label\n{Path(tmp_path, 'a', '1.png')},x\n", "out/p.csv") == [("a/1.png", "x")]


def test_corrections_beside_the_predicted_labels_get_a_warning(read, caplog):
    header = "path,label,confidence,unknown,label_2,confidence_2,mine\n"
    read(header + "a/1.png,x,0.9,False,y,0.1,\n")
    assert not caplog.messages
    read(header + "a/1.png,x,0.9,False,y,0.1,z\n")
    assert "column(s) 'mine' of" in caplog.text


ROWS = {
    "plain": [["path", "label"], ["a/1.png", "007"], ["b/2.png", "caf\u00e9"]],
    "no header": [["a/1.png", "007"], ["b/2.png", "caf\u00e9"]],
    "label first": [["007", "a/1.png"], ["caf\u00e9", "b/2.png"]],
    "ids": [["image_id", "breed"], ["1", "007"], ["b/2", "caf\u00e9"]],
    "names": [["photo", "class"], ["1.png", "007"], ["2.PNG", "caf\u00e9"]],
    "one-hot": [
        ["file", "note", "007", "caf\u00e9"],
        ["a/1.png", "x", "1.00", "0"],
        ["b/2.png", "", "false", "TRUE"],
    ],
}


@pytest.mark.parametrize("kind", ROWS)
def test_every_kind_of_text_table_holds_however_it_is_saved(read, kind):
    @given(
        st.sampled_from(",;\t|"),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        st.sampled_from(["\n", "\r\n", "\r"]),
        st.lists(st.sampled_from([[], ["", ""], ["My photos"]]), max_size=2),
        st.sampled_from([[], [[]], [["", ""]]]),
        st.booleans(),
    )
    def check(separator, encoding, newline, above, between, shouts):
        header, *rows = ROWS[kind]
        if shouts:
            header = [cell.upper() if cell.isascii() and "." not in cell else cell for cell in header]
        lines = [*above, header, *(line for row in rows for line in (*between, row))]
        assert read(newline.join(map(separator.join, lines)).encode(encoding), "labels.TXT") == CLEAN

    check()


def test_a_list_may_have_only_spaces(read, make_files):
    make_files("my photos/c 1.png")
    assert read("a/1.png 7\n\nmy photos/c 1.png  barn owl\n", "l.txt") == [
        ("a/1.png", "7"),
        ("my photos/c 1.png", "barn owl"),
    ]


@pytest.mark.parametrize("kind", ROWS)
def test_every_kind_holds_in_a_workbook(read, kind):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="about", header=False, index=False)
        pd.DataFrame([["My photos"]]).to_excel(book, header=False, index=False)
        pd.DataFrame(ROWS[kind]).to_excel(book, header=False, index=False, startrow=2, startcol=1)
    assert read(file.getvalue(), "t.xlsx") == CLEAN


def test_two_sheets_of_images_are_not_guessed_between(read):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        for name in ("train", "test"):
            pd.DataFrame(ROWS["plain"]).to_excel(book, sheet_name=name, header=False, index=False)
    with pytest.raises(UserError, match="several sheets of images: train, test"):
        read(file.getvalue(), "t.xlsx")


def test_parquet_and_json_lines(read):
    frame = pd.DataFrame(CLEAN, columns=["file_name", "label"])
    assert read(frame.to_parquet(), "t.parquet") == CLEAN
    assert read(frame.to_json(orient="records", lines=True).replace("\n", "\n\n"), "t.jsonl") == CLEAN
    features = json.dumps({"info": {"features": {"label": {"names": ["caf\u00e9", "007"]}}}})
    numbered = pyarrow.table(frame.assign(label=[1, 0])).replace_schema_metadata({"huggingface": features})
    pyarrow.parquet.write_table(numbered, file := io.BytesIO())
    assert read(file.getvalue(), "t.parquet") == CLEAN
    for name in ("t.parquet", "t.jsonl", "t.xlsx"):
        with pytest.raises(UserError, match=f"Cannot read .*{name}"):
            read("path,label", name)


def test_an_id_must_match_one_file(read, make_files):
    make_files("b/1.jpg")
    with pytest.raises(UserError, match=r"Row 2: '1' may be .*a/1\.png, .*b/1\.jpg"):
        read("id,label\n1,x\n2,y\n")


@pytest.mark.parametrize("cell", ["cat dog", "Cat|dog", "dog; barn owl", "cat, dog", "barn owl and cat", "[cat, dog]"])
def test_several_labels_are_refused_unless_they_are_a_class(read, cell):
    text = f"path\tlabel\na/1.png\tcat\nb/2.png\tdog\n@c.png\t{cell}\n"
    with pytest.raises(UserError, match=r"(?s)--distinct.*Row 4: .* is several labels"):
        read(text, known=["barn owl"])
    assert read(text, distinct=True) == read(text, known=[cell])
    assert len(read(text.replace(cell, "hot dog"))) == 3


def test_rows_above_a_list_are_not_dropped_unremarked(read, caplog):
    read("a/1.png,x\nb/2.png,y\n")
    assert not caplog.messages
    assert read("a/1.pgn,x\nb/2.png,y\n") == [("b/2.png", "y")]
    assert "is read from row 2" in caplog.text


def test_a_file_whose_name_is_not_utf_8_is_found_as_our_tables_spell_it(make_files):
    root = make_files("caf\udce9.png")
    (root / "files.csv").write_text("path,label\ncaf\\udce9.png,a\n")
    assert list(read_source(root / "files.csv")[1].images) == [root / "caf\udce9.png"]
