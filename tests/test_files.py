"""Files as people save and type them: the clean file's result, or a line that names the cause."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xcl.core.errors import InputError, Notice
from xcl.core.tasks import Pair
from xcl.tables.whole_file import read_texts
from xcl.text.data.stream import inspect, load_stream

pytestmark = pytest.mark.filterwarnings("ignore::xcl.core.errors.Notice")

REVIEWS = [
    ("Great café, naïve décor", 5),
    ("Broke after a day; it’s junk", 1),
    ('She said "wow" twice', 4),
    ("NA", 2),
    ("Two lines\nof praise", 5),
    ("null", 1),
]
CLEAN = [(text, "positive" if stars > 3 else "negative") for text, stars in REVIEWS]
FRAME = pd.DataFrame(REVIEWS, columns=["review", "stars"])


def table(rows=REVIEWS, header=("review", "stars"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


def json_lines(rows=REVIEWS):
    return "".join(json.dumps({"review": text, "stars": stars}) + "\n" for text, stars in rows)


def numbered(count, labels=("no", "yes"), word="text"):
    rows = [(f"{word} {i}", labels[i % len(labels)]) for i in range(count)]
    return pd.DataFrame(rows, columns=["text", "label"])


def pairs(source, **options):
    return [
        (row["text"], row["label"]) for row in map(json.loads, inspect(source, **options).rows())
    ]


def sizes(stream):
    return {task.name: [len(split) for split in task.splits] for task in stream}


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        load_stream(source, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def workbook(**sheets):
    out = io.BytesIO()
    with pd.ExcelWriter(out, engine="openpyxl") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=1, startcol=1)
    return out.getvalue()


COMMAS = [(text, f"{stars},0") for text, stars in REVIEWS]
GERMAN = table(COMMAS, ("Review Text", "Stars"), delimiter=";", lineterminator="\r\n")
NOTES = pd.DataFrame({"Key": ["Author", "Source"], "Value": ["Sales", "Web shop"]})
SAME = {
    "clean.csv": table(),
    "german.csv": GERMAN.encode("utf-8-sig"),
    "windows.csv": GERMAN.encode("cp1252"),
    "unicode.txt": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "no-bom.csv": table().encode("utf-16-le"),
    "utf-32.csv": table().encode("utf-32"),
    "mac-roman.csv": table().encode("mac_roman"),
    "footer.csv": table() + "Exported on Monday\n",
    "mac.csv": table().replace("\n", "\r"),
    "pipes.CSV": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "all-quoted.tsv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "decomposed.csv": table().replace("é", "e\u0301"),
    "spaces.csv": table([(f" {t} ", f" {s} ") for t, s in REVIEWS], (" REVIEW", "Stars ")),
    "title.csv": "Reviews\nExported:,2024-03-01\n\n" + table(),
    "sep-line.csv": "sep=;\n" + GERMAN,
    "empty-rows.csv": table([(), *REVIEWS[:2], ("", ""), ("  ",), *REVIEWS[2:], ("", "")]),
    "joined.csv": "\ufeff" + table(REVIEWS[:3]) + "\ufeff" + table(REVIEWS[3:]),
    "web-page.csv": table([(text.replace(" ", "\xa0"), stars) for text, stars in REVIEWS]),
    "fixed-width.jsonl": json_lines([(text.ljust(40, "\0"), stars) for text, stars in REVIEWS]),
    "total.csv": table([*REVIEWS, ("Total:", 18), ()]),
    "words.csv": table([(text, f"{stars}.0 out of 5 stars") for text, stars in REVIEWS]),
    "index.csv": FRAME.to_csv(),
    "year-column.csv": FRAME.assign(**{"2024": "x"}),
    "foreign.csv": table(header=("Kommentar", "Kunden-Rating (1-5)")),
    "backslashes.csv": table(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "lines.jsonl": json_lines().replace("\n", "\r\n\r\n"),
    "lists-of-one.jsonl": json_lines([(text, [label]) for text, label in CLEAN]).replace(
        "stars", "label"
    ),
    "array.json": FRAME.to_json(orient="records", indent=2),
    "array.jsonl": FRAME.to_json(orient="records"),
    "columns.json": FRAME.to_json(),
    **{f"{way}.json": FRAME.to_json(orient=way) for way in ("split", "index", "table")},
    "named-rows.json": FRAME.set_axis([*"abcdef"]).to_json(orient="index"),
    "grid.json": json.dumps({"range": "A1:B7", "values": [["review", "stars"], *REVIEWS]}),
    "deep.json": json.dumps({"took": 3, "hits": {"hits": FRAME.to_dict("records")}}),
    "sideloaded.json": json.dumps({"users": [{"id": 1}], "all": FRAME.to_dict("records")}),
    "wrapped.json": f'{{"version": 1,\n"data": {FRAME.to_json(orient="records")}}}',
    "arrow.parquet": FRAME.to_parquet(),
    "sheet.xlsx": workbook(Notes=NOTES, Sheet1=FRAME, Blank=pd.DataFrame()),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_as_the_clean_file(save, name):
    assert pairs(save(name, SAME[name])) == CLEAN


PIECES = st.lists(st.sampled_from([*"ab ,;|\t\n\"'é😀4", "NA"]), max_size=8).map("".join)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(PIECES, min_size=2, max_size=6), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, separator):
    rows = [(f"{text}.".strip(), "xy"[i % 2]) for i, text in enumerate(["a\nb", *texts])]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(table(rows, ("text", "label"), delimiter=separator).encode())
    assert pairs(path) == rows


RUSSIAN = [("Очень хороший товар", "да"), ("Ужасное качество", "нет")]
REFUSED = {
    "empty.csv": ("", "has no rows"),
    "header.csv": ("text,label\n", "has no rows"),
    "spilt.csv": ("text,label\nGood,a\nBad, very,b\n", "row 3: 3 cells"),
    "cut.csv": ('text,label\nGood,a\n"Bad, ve', "line 3 or above: a quote"),
    "ten.csv": ("text,rating\nGood,8\nBad,2\n", "row 2: '8' is not 1 to 5 stars"),
    "subtotal.csv": (table([*REVIEWS, ("Total", 18), *REVIEWS]), "row 8: '18' is not"),
    "no-texts.csv": ("text,label\n,a\n,b\n", "text= (--text)"),
    "fenced.json": (f"```json\n{SAME['array.json']}\n```", "no code fence"),
    "happy.csv": ("text,stars\nGood,4\nFine,3\nGreat,5\n", "only one class, 'positive'"),
    "unrated.csv": ("Id,HelpfulVotes,Text\n1,0,Good\n2,0,Bad\n3,0,Fair\n", "label= (--label)"),
    "rivals.csv": ("text,class,target\nGood,a,c\nBad,b,d\n", "any of 'class', 'target'"),
    "twice.csv": ("text,label,label\nGood,a,c\nBad,b,d\n", "any of 'label', 'label'"),
    "regression.csv": (numbered(50, [i / 7 for i in range(50)]), "50 different labels"),
    "tiny.csv": (numbered(2), "too few examples"),
    "binary.csv": (bytes(range(256)) * 9, "encoding= (--encoding)"),
    "two-lines.csv": ("text,label\nGood,a\nStarts well\rbut drags,b\n", "row 4: the row above"),
    "shifted.csv": (
        "id,text,label,day\n" + "1,Good,a,Mo\n" * 5 + "2,So\nso,b,Tu\n",
        "row 8: the row",
    ),
    "cut.jsonl": (json_lines()[:-5], "line 6: not JSON"),
    "cut.csv.gz": (SAME["zipped.csv.gz"][:-20], "cannot be read"),
    "cut.parquet": (SAME["arrow.parquet"][:-20], "cannot be read"),
    "cut.xlsx": (SAME["sheet.xlsx"][:-200], "cannot be read"),
    "slides.pdf": ("%PDF", "save it as one of '.csv'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_cause(save, name):
    content, cause = REFUSED[name]
    assert cause in refusal(save(name, content))


def test_bad_arguments_are_named(tmp_path):
    assert "no file or folder" in refusal(tmp_path / "nothing.csv")
    assert "no file or folder" in refusal("")
    assert "holds no table" in refusal(tmp_path)
    assert "holds no table" in refusal([])
    assert "of type int" in refusal(3)
    assert "(--text) one of 'review', 'stars'" in refusal(FRAME, text="body")
    assert "a column of their own" in refusal(FRAME, text="stars", label="stars")
    assert "limit=0" in refusal(FRAME, limit=0)


def test_the_options_that_a_refusal_names_settle_it(save):
    russian = save("russian.csv", table(RUSSIAN).encode("koi8_r"))
    assert pairs(russian, encoding="koi8_r") == RUSSIAN
    assert "cannot be read as klingon" in refusal(russian, encoding="klingon")
    assert pairs(save("ten.csv", REFUSED["ten.csv"][0]), stars=False) == [
        ("Good", "8"),
        ("Bad", "2"),
    ]
    rivals = save("rivals.csv", REFUSED["rivals.csv"][0])
    assert pairs(rivals, label="Target") == [("Good", "c"), ("Bad", "d")]


@pytest.mark.parametrize("first", ['"Great" my foot', '"Never closed', '"Open'])
@pytest.mark.parametrize("before", [0, 1500])
def test_a_tsv_without_quoting_merges_no_rows(save, first, before):
    rows = [("Plain", "a")] * before + [(first, "a"), ("Fine", "b"), ('Fits 15"', "b")]
    assert pairs(save("a.tsv", "text\tlabel\n" + "".join(f"{t}\t{y}\n" for t, y in rows))) == rows


def test_dropped_rows_are_counted(save):
    extra = json_lines([("", 5), (None, 1), ("Fair", 3), ("Odd", None), ("Odd", "n/a")])
    path = save("a.json.gz", gzip.compress(f'{json_lines()}{extra}{{"stars": 4}}'.encode()))
    counts = "3 with no text, 1 with three stars, 2 with no label"
    assert pairs(path) == CLEAN
    assert counts in str(inspect(path))
    with pytest.warns(Notice, match=counts):
        load_stream(path)


def test_columns_are_chosen_and_named(save):
    frame = FRAME.set_axis(["Text", "Score"], axis=1)
    frame = frame.assign(Id=range(1, 7), HelpfulVotes=[0, 1] * 3, Summary="Hm")
    path = save("food.csv", frame.iloc[:, ::-1].to_csv())
    with pytest.warns(Notice, match="'Text' is taken for the text"):
        assert pairs(path) == CLEAN
    assert "text 'Text', label 'Score'" in str(inspect(path))


def test_without_a_header_the_first_row_is_kept_and_numbers_are_classes(save):
    rows = [(f"Story number {i}", str(i % 4 + 1)) for i in range(12)]
    path = save("news.csv", "".join(f"{label},{text}\n" for text, label in rows))
    assert pairs(path) == pairs(path, text=2, label="1") == rows
    assert load_stream(path).classes == ["1", "2", "3", "4"]
    assert load_stream(path, stars=True).classes == ["negative", "positive"]
    words = save("words.csv", table(CLEAN[1:], CLEAN[0]))
    assert pairs(words) == CLEAN


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Positive", "positive ", "POSITIVE", "Positive", "Negative"], ["Negative", "Positive"]),
        ([1, -1], ["-1", "1"]),
        (["10", "2", "2.0", "2,0"], ["2", "10"]),
        ([True, False], ["False", "True"]),
        (["TRUE", "false"], ["False", "True"]),
        ([0, 1, np.inf], ["0", "1"]),
        (["NA", "none", "EU", "#N/A"], ["EU", "NA", "none"]),
    ],
)
def test_classes(save, labels, classes):
    frame = numbered(40, labels)
    assert load_stream(frame).classes == load_stream(save("a.csv", frame)).classes == classes


def test_missing_values_in_a_frame_are_not_texts():
    frame = pd.DataFrame({"text": ["Good", pd.NA, "Bad", "Hm"], "label": [1, 0, 0, None]})
    assert pairs(frame) == pairs(frame.convert_dtypes()) == [("Good", "1"), ("Bad", "0")]


def test_arrays_in_a_frame_are_no_labels():
    assert pairs(FRAME.assign(embedding=[np.zeros(3)] * 6)) == CLEAN
    assert "a row of 0s and 1s" in refusal(FRAME.assign(labels=[np.ones(2)] * 6))


def test_class_labels_keep_their_names_and_minus_one_is_no_label(tmp_path):
    from datasets import ClassLabel, Dataset, DatasetDict

    def coded(count, labels):
        rows = Dataset.from_dict(numbered(count, labels).to_dict("list"))
        return rows.cast_column("label", ClassLabel(names=["World", "Sports"]))

    sets = DatasetDict(train=coded(50, [0, 1]), validation=coded(8, [0, 1]), test=coded(7, [-1]))
    for split, rows in sets.items():
        rows.to_parquet(tmp_path / f"{split}-00000-of-00001.parquet")
    for source in (sets, tmp_path):
        assert load_stream(source).classes == ["World", "Sports"]
        assert list(sizes(load_stream(source)).values()) == [[45, 8, 5]]
        assert "7 with no label" in str(inspect(source))
    assert pairs(sets["train"].select([3, 0])) == [("text 3", "Sports"), ("text 0", "World")]


def test_a_test_split_of_plain_minus_ones_is_refused():
    splits = {"train": numbered(20, [0, 1]), "test": numbered(5, [-1])}
    assert "leave out test rows that have no labels" in refusal(splits)


@pytest.mark.parametrize("pattern", ["{}_{}.csv", "{}/{}.csv", "{1}/{0}.csv", "{1}-{0}.csv"])
def test_given_splits_are_kept(save, tmp_path, pattern):
    for task in ("week10", "week2"):
        save(pattern.format(task, "train"), numbered(36))
        save(pattern.format(task, "Test"), numbered(6, word="held"))
    stream = load_stream(tmp_path)
    assert list(sizes(stream).items()) == [("week2", [32, 4, 6]), ("week10", [32, 4, 6])]
    assert stream[0].test.inputs == [f"held {i}" for i in range(6)]
    assert [sum(counts) for counts in sizes(load_stream(tmp_path, limit=20)).values()] == [20, 20]


def test_sheets_and_columns_give_tasks_and_splits(save):
    ten = numbered(10)
    assert list(sizes(load_stream(save("a.xlsx", workbook(May=ten, June=ten))))) == ["May", "June"]
    book = save("shop.xlsx", workbook(Train=ten, Dev=ten, Test=ten))
    assert sizes(load_stream(book)) == {"shop": [10, 10, 10]}
    frame = numbered(60).assign(
        task=["Toys"] * 29 + ["toys "] + ["Books"] * 30, split=["train", "dev", "TEST"] * 20
    )
    assert list(sizes(load_stream(frame)).items()) == [("Toys", [10] * 3), ("Books", [10] * 3)]
    assert "1 with no task" in str(inspect(frame.assign(task=[None, *frame.task[1:]])))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%b-%y"]
)
def test_dated_tasks_come_oldest_first(form):
    days = pd.to_datetime(["2024-04-02", "2023-12-15", "2024-02-09"]).strftime(form)
    stream = load_stream(numbered(60).assign(task=days.repeat(20)))
    assert [task.name for task in stream] == [days[1], days[2], days[0]]


def test_a_date_names_its_task_as_it_does_in_a_csv(save):
    frame = numbered(20).assign(task=pd.Timestamp("2024-03-04"))
    for source in (frame, save("a.csv", frame), save("b.xlsx", workbook(Sheet1=frame))):
        assert load_stream(source)[0].name == "2024-03-04"


def test_a_totals_row_is_no_class_and_is_counted(save):
    path = save("a.csv", numbered(20, [0, 1]).to_csv(index=False) + "Total,10\n")
    with pytest.warns(Notice, match="1 with only a total"):
        assert {label for _, label in pairs(path)} == {"0", "1"}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 19), st.sampled_from(["text {}", "TEXT  {}"]))))
def test_copies_of_a_text_stay_in_one_split(copies):
    again = [(form.format(i), ["no", "yes"][i % 2]) for i, form in copies]
    frame = pd.concat([pd.DataFrame(again, columns=["text", "label"]), numbered(20)])
    splits = [[text.split()[1] for text in s.inputs] for s in load_stream(frame)[0].splits]
    assert sum(map(len, splits)) == len(frame)
    assert [len(set(split)) for split in splits] == [16, 2, 2]


def test_stray_files_are_passed_over(save, tmp_path):
    save("train.csv", numbered(20))
    save("test.csv", numbered(5)[["text"]])
    save("dataset_info.json", '{"name": "shop", "rows": 20}')
    for name in ["README.txt", "._train.csv", "~$a.xlsx", "a.png", "out/run.json", "out/a.csv"]:
        save(name, b"\0\xff")
    with pytest.warns(Notice, match="Left out: .*test.csv has no label"):
        assert sizes(load_stream(tmp_path)) == {tmp_path.name: [16, 2, 2]}
    save("train.tsv", numbered(20))
    assert "have the same name" in refusal(tmp_path)


def test_lists_of_files(save):
    files = [save(name, numbered(10)) for name in ("b.csv", "a.csv", "more/a.csv")]
    assert list(sizes(load_stream(files[:2]))) == ["b", "a"]
    assert "Several sources are named 'a'" in refusal(files)


def test_a_new_file_changes_no_other_task(save, tmp_path):
    save("b.csv", numbered(200))
    before = load_stream(tmp_path, limit=50)
    save("a.csv", numbered(90, ["maybe", "yes"]))
    after = load_stream(tmp_path, limit=50)
    assert (before.classes, after.classes) == (["no", "yes"], ["maybe", "no", "yes"])
    assert after[1].fingerprint() == before[0].fingerprint()
    assert json.loads(json.dumps(after.options)) == before.options


def test_limit_samples_the_whole_of_a_sorted_file(save):
    rows = "".join(f"{i},{i // 500_000}\n" for i in range(1_000_000))
    kept = pairs(save("sorted.csv", f"text,label\n{rows}"), limit=1000)
    tenths = pd.Series([int(text) // 100_000 for text, _ in kept]).value_counts()
    assert len(kept) == 1000 and len(tenths) == 10 and tenths.between(65, 135).all()


def test_limit_holds_only_the_sample_in_memory(save):
    path = save(
        "wide.csv.gz", gzip.compress(table([("word " * 1000, 1), ("a", 5)] * 10_000).encode(), 1)
    )
    tracemalloc.start()
    load_stream(path, limit=100, encoding="utf-8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # of 50 MB


def test_max_words_applies_before_limit():
    frame = pd.concat([numbered(500, word="a longer text"), numbered(20)])
    assert sorted(pairs(frame, max_words=2, limit=20)) == sorted(pairs(numbered(20)))


def test_limits_on_rows(monkeypatch):
    monkeypatch.setattr("xcl.tables.sampling.MAX_ROWS_KEPT", 50)
    monkeypatch.setattr("xcl.tables.sampling.MAX_ROWS_READ", 100)
    assert len(pairs(numbered(50))) == len(pairs(numbered(100), limit=50)) == 50
    assert "more than 50 rows; keep fewer a task with limit=" in refusal(numbered(51))
    assert "more than 100 rows" in refusal(numbered(101), limit=50)


def test_limit_on_a_text(save):
    assert len(pairs(save("a.csv", table([("a" * 10**7, 5), *REVIEWS])))[0][0]) == 10**7
    for name, write in [("a.csv", table), ("a.jsonl", json_lines)]:
        assert "over 10 MB" in refusal(save(name, write([*REVIEWS, ("a" * 10**7 + "a", 5)])))


def test_limits_on_tasks_and_classes():
    def in_tasks(count):
        return numbered(6 * count).assign(task=[i // 6 for i in range(6 * count)])

    assert len(load_stream(in_tasks(1000))) == 1000
    assert "more than 1,000 tasks" in refusal(in_tasks(1001))
    assert len(load_stream(numbered(30_000, range(10_000))).classes) == 10_000
    assert "more than 10,000 classes" in refusal(numbered(30_000, range(10_001)))


def test_inspect_prints_no_control_codes():
    frame = numbered(10, ["\x1b[31mred", "blue"], word="\x9b\u202e").assign(task="\x1b[2J")
    shown = "\n".join([str(inspect(frame)), *inspect(frame).rows()])
    assert r"\x1b[31mred 5" in shown and shown.replace("\n", "").isprintable()


def test_half_an_emoji_does_not_reach_the_tokenizer(save):
    assert pairs(save("a.jsonl", json_lines([("Cut \ud83d", 5), ("Bad", 1)])))[0][0] == "Cut ?"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'Cheap, but fine\r\n\r\n"Good", they said\r\n'.encode("utf-16")),
        ("one-column.csv", 'Text\n"Cheap, but fine"\n"""Good"", they said"\n'),
        ("typed.csv", 'text\nCheap, but fine\n"Good", they said\n'),
        ("no-header.csv", '"Cheap, but fine"\n"""Good"", they said"\n'),
        ("a.csv", 'id,review\n1,"Cheap, but fine"\n2,"""Good"", they said"\n'),
        ("a.json", json.dumps(["Cheap, but fine", '"Good", they said'])),
    ],
)
def test_read_texts(save, name, content):
    assert read_texts(save(name, content)) == ["Cheap, but fine", '"Good", they said']


def test_a_txt_file_with_a_header_is_a_table(save):
    for content in ("id\ttext\n1\tgood\n2\tbad\n", "text,label\ngood,1\nbad,0\n"):
        assert read_texts(save("a.txt", content)) == ["good", "bad"]
    assert read_texts(save("a.txt", "__label__1 good\n__label__0 bad\n")) == ["good", "bad"]
    assert read_texts(save("a.txt", "Text, mostly\nbad\n")) == ["Text, mostly", "bad"]


def test_read_texts_says_when_it_guessed(save):
    path = save("a.csv", "shop,remark\nA,Cheap but fine\n")
    with pytest.warns(Notice, match="'remark' is taken for the text"):
        assert read_texts(path) == ["Cheap but fine"]
    assert read_texts(path, "shop") == ["A"]


def test_the_sample_is_whole():
    stream = load_stream("sample")
    assert [task.name for task in stream] == ["amazon", "imdb", "yelp"]
    assert list(sizes(stream).values()) == [pytest.approx([800, 100, 100], abs=5)] * 3
    assert stream.classes == ["negative", "positive"]
    rows = pairs("sample")
    assert sum(label == "positive" for _, label in rows) == 1500
    assert all(text.isprintable() for text, _ in rows)


def test_reading_imports_no_heavy_library():
    code = "import sys, xcl.text.data.stream as d; d.load_stream('sample'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert {"torch", "transformers", "datasets"}.isdisjoint(done.stdout.split())


def test_fasttext_files(save):
    path = save("a.txt", "__label__ham See you at 5\n__label__spam Win, win, win\n")
    assert pairs(path) == [("See you at 5", "ham"), ("Win, win, win", "spam")]
    both = save("b.txt", "__label__a __label__b One\n__label__b Two\nThree\n")
    assert pairs(both, multi_label=True) == [("One", ["a", "b"]), ("Two", ["b"]), ("Three", [])]
    assert pairs(both) == pairs(both, multi_label=True)
    assert "multi_label=" in refusal(both, multi_label=False)


def test_rows_that_leave_out_their_last_cells_are_whole(save):
    path = save("a.csv", "text,label,note\nGood,a\nBad,b\nFine,a,sure\n")
    assert pairs(path) == [("Good", "a"), ("Bad", "b"), ("Fine", "a")]
    mended = save("b.csv", REFUSED["two-lines.csv"][0].replace("well", "well,"))
    assert pairs(mended) == [("Good", "a"), ("but drags", "b")]


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1250", ["Thanks to Michał Wałęsa", "Paweł from Gdańsk helped", "Tomáš Černý called"]),
        ("mac_roman", ["Great café, naïve décor", "Müller’s crème brûlée"]),
        ("cp1252", ["It’s fine…", "Paid €15 in São Paulo"]),
        ("cp1251", ["Очень хороший товар", "Ужасное качество"]),
        ("cp932", ["明日の天気はどうですか", "アラームを設定してください"]),
        ("utf-16", ["上上 😊", "ਸਤ 上", "Fine"]),
        ("utf-8", ["🇩🇪", "★★★★☆", "\x1b[31m→"]),
    ],
)
@pytest.mark.parametrize("english", [0, 30_000])
def test_a_few_lines_tell_the_encoding(save, encoding, texts, english):
    rows = [("The parcel came late again", "a")] * english + [(text, "b") for text in texts]
    path = save("a.csv", table(rows, ("text", "label")).encode(encoding))
    assert read_texts(path)[english:] == texts


def test_a_sheet_keeps_the_numbers_of_its_columns_and_rows(save):
    out = io.BytesIO()
    frame = numbered(4).assign(stars=[1, 5, 2, 9])
    frame.to_excel(out, index=False, header=False, startrow=2, startcol=1)
    path = save("a.xlsx", out.getvalue())
    assert pairs(path, text=2, label=3)[1] == ("text 1", "yes")
    assert "row 6: '9'" in refusal(path, text=2, label=4, stars=True)


def claims(count, first="premise", second="hypothesis"):
    rows = [(f"It rains {i}", f"It is wet {i}", "yn"[i % 2]) for i in range(count)]
    return pd.DataFrame(rows, columns=[first, second, "label"])


def inputs(stream):
    return [x for task in stream for split in task.splits for x in split.inputs]


@pytest.mark.parametrize("text", [["a", "b"], ("A", "B"), "a,b", ["a, b"], [1, 2]])
def test_two_columns_give_pairs(save, text):
    path = save("a.csv", claims(20, "a", "b").to_csv(index=False, header=text != [1, 2]))
    expected = [Pair(f"It rains {i}", f"It is wet {i}") for i in range(20)]
    stream = load_stream(path, text=text)
    assert sorted(inputs(stream)) == sorted(expected)
    assert read_texts(path, text=text) == expected
    assert {type(x) for x in inputs(stream) + read_texts(path, text=text)} == {Pair}
    assert pairs(path, text=text)[1] == (["It rains 1", "It is wet 1"], "n")
    assert json.loads(json.dumps(stream.options)) == stream.options


def test_what_names_one_column_gives_no_pairs():
    frame = claims(20, "a", "b").assign(**{"a,b": [f"Both {i}" for i in range(20)]})
    assert pairs(frame, text="a,b")[0] == ("Both 0", "y")
    assert pairs(frame, text=["b"])[0] == ("It is wet 0", "y")
    assert load_stream(frame, text=["b"], label=["label"]).options == {
        **dict.fromkeys(["task", "limit", "max_words", "stars", "encoding"]),
        **{"text": "b", "label": "label", "seed": 0, "reader": 2},
    }
    assert "give at most 2" in refusal(frame, text=["a", "b", "a,b"])
    assert "a column of their own" in refusal(frame, text=["a", "a"])
    assert "no column 'c'" in refusal(frame, text="a,c")
    assert "give a list" in refusal(frame, text={"a", "b"})


def test_a_pair_needs_both_texts_and_its_words_count_together():
    frame = claims(4).assign(hypothesis=["Wet", None, "Very wet", "Dry"])
    found = inspect(frame, text="premise,hypothesis", max_words=4)
    assert "1 with no text, 1 with too many words" in str(found)
    assert "text 'premise' + 'hypothesis'" in str(found)


def test_rivals_with_known_names_are_a_pair_in_every_table(save, tmp_path):
    save("train.csv", claims(20).iloc[:, ::-1])
    save("test.csv", claims(4))
    save("dev.csv", claims(6).assign(hypothesis="Wet"))  # alone, it would give premises
    with pytest.warns(Notice) as notes:
        stream = load_stream(tmp_path)
    assert ["read as a pair" in str(note.message) for note in notes] == [True]
    assert sizes(stream) == {tmp_path.name: [20, 6, 4]}
    assert stream[0].val.inputs[0] == Pair("It rains 0", "Wet")
    assert read_texts(tmp_path / "train.csv")[0] == Pair("It rains 0", "It is wet 0")
    assert "--text cause --text 'its effect'" in refusal(claims(20, "cause", "its effect"))


def test_a_column_that_outweighs_its_partner_is_still_half_of_a_pair():
    frame = claims(20).assign(hypothesis="Wet")
    assert pairs(frame)[0] == (["It rains 0", "Wet"], "y")
    assert pairs(frame, text="premise")[0] == ("It rains 0", "y")
    asked = numbered(20).set_axis(["question", "answer"], axis=1)
    assert pairs(asked)[0] == ("text 0", "no")


MOODS = [["anger", "joy"], ["joy"], [], ["pride"]] * 10
MARKS = [[1, 1, 0], [0, 1, 0], [0, 0, 0], [0, 0, 1]] * 10
NUMBERS = [[0, 1], [1], [], [2]] * 10
POSTS = pd.DataFrame({"text": [f"A post that says {i}" for i in range(40)]})
FLAGS = POSTS.join(pd.DataFrame(MARKS, columns=["anger", "joy", "pride"]))


def marks(source, **options):
    """The classes, and the row of the matrix of labels for each of the posts."""
    stream = load_stream(source, **options)
    splits = stream[0].splits
    assert all(split.labels.dtype == bool for split in splits)
    found = {x: y.tolist() for s in splits for x, y in zip(s.inputs, s.labels, strict=True)}
    return stream.classes, [found[text] for text in POSTS.text]


EXPECTED = (["anger", "joy", "pride"], MARKS)


@pytest.mark.parametrize("column", ["labels", "moods"])
@pytest.mark.parametrize(
    "write", [",".join, "; ".join, "|".join, str, json.dumps, list, np.array, set]
)
def test_a_cell_lists_labels(save, write, column):
    frame = POSTS.assign(**{column: list(map(write, MOODS))})
    assert marks(frame, multi_label=True) == EXPECTED
    assert pairs(frame, multi_label=True)[1:3] == [(POSTS.text[1], ["joy"]), (POSTS.text[2], [])]
    if write is not set:
        assert marks(save("a.csv", frame), multi_label=True) == EXPECTED
        assert marks(save("a.json", frame.to_json()), multi_label=True) == EXPECTED


def test_lists_of_class_labels_keep_their_names(tmp_path):
    from datasets import ClassLabel, Dataset, List

    rows = Dataset.from_dict({"text": list(POSTS.text), "tags": NUMBERS, "topic": [*"ab"] * 20})
    rows = rows.cast_column("tags", List(ClassLabel(names=["z", "y", "x"])))
    rows.to_parquet(tmp_path / "a.parquet")
    for source in (rows, tmp_path):
        assert marks(source, multi_label=True) == (["z", "y", "x"], MARKS)
        assert load_stream(source).classes == ["a", "b"]


def test_a_column_for_each_label(save, monkeypatch):
    path = save("a.csv", FLAGS.assign(id=range(40)))
    for options in [{"label": ["anger", "joy", "pride"]}, {"label": "anger,joy,pride"}]:
        assert marks(path, **options) == EXPECTED
    with pytest.warns(Notice, match="columns 'anger', 'joy', 'pride'"):
        assert marks(path, multi_label=True) == EXPECTED
    assert marks(FLAGS.astype({"joy": bool, "pride": float}), multi_label=True) == EXPECTED
    assert "multi_label=True (--multi-label)" in refusal(path)
    shops = FLAGS.assign(shop=[*"ab"] * 20)
    assert "several with --label anger,joy,pride" in refusal(shops, multi_label=True)
    slip = FLAGS.astype({"joy": str}).assign(joy=["about 1", *FLAGS.joy[1:]])
    assert "row 1: column 'joy' holds 'about 1'" in refusal(slip, multi_label=True)
    monkeypatch.setattr("xcl.tables.sampling.MAX_INDICATORS", 100)
    assert "rows × labels" in refusal(path, multi_label=True)
    assert "row 1: column 'shop' holds 'a'" in refusal(shops, label=["joy", "shop"])
    assert "leave out stars=" in refusal(path, multi_label=True, stars=True)


@pytest.mark.parametrize("names", ["labels.txt", "classes.txt"])
def test_a_file_beside_the_table_names_numbered_labels(save, tmp_path, names):
    cells = [",".join(map(str, numbers)) for numbers in NUMBERS]
    frame = POSTS.assign(labels=cells, id=[f"e{i}x" for i in range(40)])
    save("train.tsv", frame.to_csv(sep="\t", header=False, index=False))
    save(names, "z\r\ny\r\nx\r\nunused\r\n")
    with pytest.warns(Notice, match=names):
        found = marks(tmp_path, multi_label=True)
    assert found == (["z", "y", "x", "unused"], [[*row, 0] for row in MARKS])
    limited = load_stream(tmp_path, multi_label=True, limit=20)
    assert np.concatenate([split.labels for split in limited[0].splits]).shape == (20, 4)
    assert load_stream(tmp_path, multi_label=False).classes == ["0,1", "1", "2"]
    save(names, "z\ny\n")
    assert "row 4: label 2 has no name" in refusal(tmp_path, multi_label=True)


def test_a_first_row_with_a_rare_list_of_labels_is_no_header(save):
    rows = [
        ("The first post", "joy|anger|pride"),
        *zip(POSTS.text, map("|".join, MOODS), strict=True),
    ]
    path = save("a.tsv", table(rows[1:], rows[0], delimiter="\t"))
    assert pairs(path, multi_label=True)[0] == ("The first post", ["joy", "anger", "pride"])


@pytest.mark.parametrize("late", ["1,2", "2; 1", "1|2", "['1', '2']", "[1, 2]", ("1", "2")])
def test_a_list_in_any_row_of_any_table_makes_all_multi_label(late):
    first = numbered(1500, ["1", "2"])
    stream = load_stream([first, first.assign(label=[*first.label[:1400], *[late] * 100])])
    assert stream.classes == ["1", "2"] and stream.options["multi_label"]
    assert [sum(s.labels.sum() for s in task.splits) for task in stream] == [1500, 1600]


@pytest.mark.parametrize(
    "names",
    [
        ["Home, Garden", "Toys"],
        ["Clothing, Shoes & Jewelry", "Home, Garden & Tools", "Books"],
        ["$1,000-$2,000", "$2,000-$3,000", "more"],
        ["C#", "F#", "C"],
        ["[0, 18)", "[18, 65)", "[65, 120)"],
    ],
)
def test_names_that_hold_a_separator_stay_classes(names):
    assert set(load_stream(numbered(60, names)).classes) == set(names)


def test_what_may_be_a_list_is_asked_about():
    frame = numbered(60, ["Yes", "Yes, but", "No"])
    assert "'Yes, but' may be one class or a list" in refusal(frame)
    assert load_stream(frame, multi_label=False).classes == ["No", "Yes", "Yes, but"]
    assert load_stream(frame, multi_label=True).classes == ["but", "No", "Yes"]


def test_goemotions_has_its_28_labels():
    if not (folder := Path(os.environ.get("XCL_DATA", "nowhere"), "goemotions")).exists():
        pytest.skip("needs goemotions in $XCL_DATA")
    assert load_stream(folder / "dev.tsv.gz").classes == (folder / "labels.txt").read_text().split()


def test_no_sheet_of_data_is_left_out(save):
    odd = numbered(30, word="more").set_axis(["remark", "a"], axis=1).assign(b=[*"xy"] * 15)
    book = save("a.xlsx", workbook(Notes=NOTES, May=numbered(40), June=odd))
    assert "[June]: the label could be any of 'a', 'b'" in refusal(book)
    assert read_texts(book) == [*numbered(40).text, *odd.remark]


def test_classes_are_split_into_tasks():
    def dealt(**options):
        stream = load_stream({"shop": numbered(700, [*"abcdefg"])}, classes_per_task=3, **options)
        assert [task.name for task in stream] == ["shop 1", "shop 2"]
        return [[y for s in task.splits for y in s.named(stream.classes)] for task in stream]

    first, second = dealt()
    assert (len(first), len(second)) == (300, 400)
    assert sorted([*set(first), *set(second)]) == [*"abcdefg"]
    assert [(len(rows), set(rows)) for rows in dealt(limit=90)] == [
        (90, set(first)),
        (90, set(second)),
    ]
    assert any(set(dealt(seed=seed)[0]) != set(first) for seed in (1, 2))
    assert "needs a single task" in refusal("sample", classes_per_task=2)
    assert "one label a row" in refusal(FLAGS, multi_label=True, classes_per_task=2)
    assert "classes_per_task=1" in refusal(FRAME, classes_per_task=1)


def test_a_stray_cell_is_named_before_the_sheet_is_read(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *((f"text {i}", "ab"[i % 2]) for i in range(20))]:
        book.active.append(row)
    book.active["Z1048576"].number_format = "0.00"
    book.save(path := tmp_path / "a.xlsx")
    assert load_stream(path).classes == ["a", "b"]  # a format is no cell
    book.active["Z1048576"] = "x"
    book.save(path)
    monkeypatch.setattr("xcl.tables.file_formats.CalamineWorkbook", None)
    assert "stray cell at Z1048576" in refusal(path)


def test_a_folder_that_is_named_as_a_set_is_not_passed_over(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("sample/mine.csv", numbered(20))
    assert "write './sample'" in refusal("sample")
    assert list(sizes(load_stream("./sample"))) == ["mine"]
