"""Exports of labelling and ticket tools: every reader finds the same texts and labels."""

import json

import pandas as pd
import pytest

from xcl.cli import main
from xcl.core.errors import InputError
from xcl.core.scores import Score
from xcl.learn.loop import Loop
from xcl.learn.runs import Step
from xcl.tables.columns import Options
from xcl.tables.whole_file import Wanted, read_rows, read_texts
from xcl.text.data.stream import inspect, load_stream, stream_for_run

pytestmark = pytest.mark.filterwarnings("ignore::xcl.core.errors.Notice")

TEXTS = [f"My parcel number {i} has been giving me trouble all week" for i in range(24)]
ONE = [["billing"], ["login"], ["shipping"]] * 8
SEVERAL = [["billing"], ["billing", "urgent"], ["urgent"], ["login"]] * 6
WHEN = "2024-03-01T10:00:{:02}.000Z".format


def annotation(labels, by=1, **more):
    result = {"value": {"choices": labels}, "from_name": "queue", "type": "choices"}
    return {"completed_by": by, "result": [result], "was_cancelled": False, "task": 7, **more}


def choices(labels):
    return labels[0] if len(labels) == 1 else {"choices": labels}


def response(labels, user="ann", status="submitted"):
    return {"value": labels[0] if len(labels) == 1 else labels, "user_id": user, "status": status}


SHAPES = {
    "label studio": lambda i, text, labels: {
        "id": i,
        "annotations": [annotation(["spam"], was_cancelled=True), annotation(labels, 2)],
        "predictions": [annotation(["spam"], score=0.5)],
        "data": {"text": text},
        "created_at": WHEN(i),
    },
    "three annotators": lambda i, text, labels: {
        "data": {"ticket": text},
        "annotations": [annotation(["spam"]), annotation(labels, 2), annotation(labels, 3)],
        "created_at": WHEN(i),
    },
    "label studio, flat": lambda i, text, labels: {
        "text": text,
        "queue": choices(labels),
        "annotator": i % 2,
        "created_at": WHEN(i // 2),
        "lead_time": 2.5,
    },
    "prodigy": lambda i, text, labels: {
        "text": text,
        "options": [{"id": name, "text": name} for name in ("billing", "spam")],
        "accept": labels,
        "answer": "accept",
        "meta": {"score": i % 5 + 1},
    },
    "doccano": lambda i, text, labels: {"id": i, "text": text, "label": labels, "Comments": []},
    "doccano, flat": lambda i, text, labels: {"text": text, "label": "#".join(labels)},
    "doccano, early": lambda i, text, labels: {
        "text": text,
        "annotations": [{"label": name, "user": 1} for name in labels],
    },
    "spacy": lambda i, text, labels: {
        "text": text,
        "cats": {
            name: float(name in labels) for name in ("billing", "login", "shipping", "urgent")
        },
    },
    "argilla": lambda i, text, labels: {
        "fields": {"text": text},
        "responses": {"label": [response(labels), response(["spam"], "bob", "discarded")]},
        "suggestions": {"label": {"value": "spam"}},
        "status": "completed",
    },
    "argilla, flat": lambda i, text, labels: {
        "text": text,
        "label.responses": [labels, labels, ["spam"]],
        "label.responses.status": ["submitted"] * 3,
        "label.suggestion": "spam",
    },
    "zendesk": lambda i, text, labels: {
        "url": f"https://example.zendesk.test/api/v2/tickets/with/a/long/path/{i}.json",
        "description": text,
        "tags": labels,
        "via": {"channel": "web"},
    },
    "zendesk, flat": lambda i, text, labels: {"Description": text, "Tags": " ".join(labels)},
    "jira": lambda i, text, labels: {
        "key": f"SHOP-{i}",
        "fields": {"summary": "Help", "description": text, "labels": labels},
    },
    "objects with names": lambda i, text, labels: {
        "body": text,
        "labels": [{"id": len(name), "name": name, "color": "red"} for name in labels],
    },
}


def pairs(source, **options):
    rows = map(json.loads, inspect(source, **options).rows())
    return [(row["text"], row["label"]) for row in rows]


def saved(folder, records, kind="json"):
    path = folder / f"export.{kind}"
    if kind == "json":
        path.write_text(json.dumps(records))
    else:
        as_json = pd.DataFrame(records).map(
            lambda v: json.dumps(v) if type(v) in (dict, list) else v
        )
        as_json.to_csv(path, index=False)
    return path


def records(shape, labels=ONE):
    return [SHAPES[shape](i, *row) for i, row in enumerate(zip(TEXTS, labels, strict=True))]


@pytest.mark.parametrize("kind", ["json", "csv"])
@pytest.mark.parametrize("labels", [ONE, SEVERAL], ids=["one", "several"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_reader_needs_no_option(tmp_path, shape, labels, kind):
    path = saved(tmp_path, records(shape, labels), kind)
    expected = labels if labels is SEVERAL else [one for [one] in labels]
    assert pairs(path) == list(zip(TEXTS, expected, strict=True))
    assert pairs(pd.DataFrame(records(shape, labels))) == pairs(path)
    assert read_texts(path) == TEXTS
    judged = read_rows(path, Wanted(Options(), ["billing", "login", "shipping", "urgent"]))
    assert (judged.texts, judged.labels) == (TEXTS, expected)


def test_structs_in_parquet(tmp_path):
    pd.DataFrame(records("label studio")).to_parquet(tmp_path / "a.parquet")
    assert pairs(tmp_path / "a.parquet")[1] == (TEXTS[1], "login")


@pytest.mark.parametrize(
    "label",
    ["annotations.result.value.choices", "annotations[1].result[0].value.choices", "choices"],
)
def test_fields_go_by_their_paths(tmp_path, label):
    path = saved(tmp_path, records("label studio"))
    assert pairs(path, text="data.text", label=label)[1] == (TEXTS[1], "login")
    with pytest.raises(InputError, match=r"no column 'data\.txet'"):
        pairs(path, text="data.txet")


@pytest.mark.parametrize("labels", [ONE, SEVERAL], ids=["one", "several"])
def test_a_task_that_nobody_or_no_majority_labelled_has_no_label(tmp_path, labels):
    tasks = records("label studio", labels)
    tasks[0]["annotations"] = []
    tasks[1]["annotations"] = [annotation(["login"]), annotation(["billing"], 2)]
    tasks[2]["annotations"] = [annotation(["login"], was_cancelled=True)]
    assert [text for text, _ in pairs(saved(tmp_path, tasks))] == TEXTS[3:]


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("answer", "accept", "reject"),
        ("answer", "accept", "ignore"),
        ("status", "Validated", "Discarded"),
        ("Review status", "approved", "rejected"),
        ("is_skipped", False, True),
        ("was_cancelled", None, 1),
        ("keep", "yes", "no"),
        ("meta", {"status": "accepted"}, {"status": "skipped"}),
    ],
)
def test_rows_that_do_not_count(tmp_path, column, good, bad):
    rows = [{**row, column: good if row["id"] > 3 else bad} for row in records("doccano")]
    for path in (saved(tmp_path, rows), saved(tmp_path, rows, "csv")):
        assert [text for text, _ in pairs(path)] == TEXTS[4:]
        assert read_rows(path, Wanted(Options())).texts == TEXTS[4:]
        assert read_texts(path) == TEXTS


def test_a_status_that_is_no_verdict_on_the_label_leaves_out_nothing():
    frame = pd.DataFrame(records("doccano, flat"))
    assert len(pairs(frame.assign(status=["open", "rejected"] * 12))) == 24
    assert len(pairs(frame.assign(status=["approved", "rejected"] * 12), label="status")) == 24


def test_repeated_columns_are_one_list(tmp_path):
    rows = [[text, *labels, ""][:3] for text, labels in zip(TEXTS, SEVERAL, strict=True)]
    frame = pd.DataFrame(rows, columns=["Summary", "Labels", "Labels"])
    frame.to_csv(path := tmp_path / "jira.csv", index=False)
    expected = list(zip(TEXTS, SEVERAL, strict=True))
    assert pairs(path) == pairs(path, label="Labels") == pairs(pd.read_csv(path)) == expected


def test_a_tickets_comments_are_not_taken_for_its_text():
    frame = pd.DataFrame({"Description": TEXTS, "Comment": "Done", "Labels": [*"ab"] * 12})
    with pytest.raises(InputError, match="any of 'Description', 'Comment'"):
        pairs(frame)
    assert pairs(frame, text="Description")[0] == (TEXTS[0], "a")


def test_minus_one_is_no_class_where_it_marks_unscored_rows():
    frame = pd.DataFrame({"text": TEXTS, "toxic": [0, 1, 1, -1] * 6, "insult": [0, 0, 1, -1] * 6})
    assert load_stream(frame, label="toxic").classes == ["0", "1"]
    aspects = frame.assign(insult=[-1, 0, 1, 1] * 6)
    assert load_stream(aspects, label="toxic").classes == ["-1", "0", "1"]
    named = frame.assign(label=["a", "b", "unlabeled", -1] * 6)
    assert load_stream(named).classes == ["a", "b"]


@pytest.mark.parametrize(
    "value", [[[0, 2, "PER"]], '[[0, 2, "PER"]]', {"a": 0.7, "b": 0.3}, '{"a": 0.7, "b": 0.3}']
)
def test_what_is_no_class_name_is_refused(value):
    with pytest.raises(InputError, match="row 1: a cell"):
        pairs(pd.DataFrame({"text": TEXTS, "label": [value] * 24}))


def test_the_other_layouts_of_to_json(tmp_path):
    frame = pd.DataFrame(records("doccano, flat"))
    frame.to_json(path := tmp_path / "a.json", orient="values")
    assert pairs(path) == pairs(frame)
    parts = {"train": frame[:20].to_dict("records"), "test": frame[20:].to_dict("records")}
    assert load_stream(saved(tmp_path, parts))[0].test.inputs == TEXTS[20:]


def test_the_command_line_reads_alike(tmp_path, capsys):
    path = saved(tmp_path, records("label studio", SEVERAL))
    assert not main(["inspect", str(path), "--text=data.text"])
    assert "3 classes: 'billing', 'login', 'urgent'" in capsys.readouterr().out
    assert main(["inspect", str(path), "--no-multi-label"]) == 2


def test_a_run_that_began_with_the_first_reader_keeps_its_rows(tmp_path):
    rows = [
        {
            "text": text,
            "label": ",".join(labels),
            "answer": "reject" if text[17] == "1" else "accept",
        }
        for text, labels in zip(TEXTS, SEVERAL, strict=True)
    ]
    path = saved(tmp_path, rows)
    then = dict.fromkeys(["text", "label", "task", "limit", "max_words", "stars", "encoding"])
    stream = stream_for_run(path, then | {"seed": 0})
    assert stream.options == then | {"seed": 0}
    assert stream.classes == ["billing", "billing,urgent", "login", "urgent"]
    assert sum(map(len, stream[0].splits)) == 24
    now = stream_for_run(path, {})
    assert now.classes == ["billing", "login", "urgent"] and sum(map(len, now[0].splits)) == 13
    assert stream_for_run(path, now.options)[0].fingerprint() == now[0].fingerprint()


def test_one_record_is_no_wrapper_and_a_remark_is_no_text(tmp_path):
    task = records("label studio")[0]
    task["annotations"][1]["result"].append({"value": {"text": ["A long remark. " * 20]}})
    assert read_texts(saved(tmp_path, task)) == TEXTS[:1]
    assert read_texts(saved(tmp_path, records("prodigy")[0])) == TEXTS[:1]


def test_a_path_reaches_labels_that_begin_late(tmp_path):
    tasks = [{"data": {"text": "New"}, "annotations": []}] * 1000 + records("label studio")
    found = pairs(saved(tmp_path, tasks), label="annotations.result.value.choices")
    assert [text for text, _ in found] == TEXTS


def labels_read(options=None, **columns):
    frame = pd.DataFrame({name: (values * 24)[:24] for name, values in columns.items()})
    return [label for _, label in pairs(frame.assign(text=TEXTS), **options or {})]


@pytest.mark.parametrize(
    ("column", "values", "others"),
    [
        ("label", ["a", "b"], {"loan_status": ["approved", "rejected", "pending"]}),
        ("label", ["a", "b"], {"order status": ["completed", "rejected", "pending"]}),
        ("label", ["a", "b"], {"status": ["draft", "pending", "pending"]}),
        ("label", ["-1", "0", "1", "1"], {"prediction": [-1, 0, 1, 0]}),
        ("gold", ["-1", "0", "1"], {"copy": [-1, 0, 1]}),
        ("class", ["a", "b"], {"class.1": ["x", "y", "z"]}),
        ("tags", ["credit card", "card", "loan"], {}),
        ("label", ["Yes, fully", "Yes, partly", "No, fully", "No, partly"], {}),
        ("label", ["Billing|Refund", "Billing|Other", "Tech|Login", "Tech|Other"], {}),
        ("rating", ["1", "4", "4,5", "5"], {}),
    ],
)
def test_an_ordinary_table_keeps_its_rows_and_classes(column, values, others):
    options = {"label": column, "stars": False}
    assert labels_read(options, **{column: values}, **others) == (values * 24)[:24]


@pytest.mark.parametrize("values", [["a b", "a", "b"], ["[0, 10]", "[11, 20]", "[21, 30]"]])
def test_multi_label_false_keeps_a_cell_whole(values):
    assert labels_read({"multi_label": False}, tags=values) == values * 8


@pytest.mark.parametrize("values", [["a", "a\nb"], ["{a}", "{a,b}"], ["[a]", "[a, b]"]])
def test_more_ways_to_write_a_list(values):
    assert labels_read(label=values) == [["a"], ["a", "b"]] * 12


def test_an_object_that_is_cut_off_is_no_class():
    with pytest.raises(InputError, match="row 3: a cell holds an object that is cut off"):
        labels_read(label=["a", "b", '{"choices": ["a", "b'])


def test_a_typeset_minus_marks_unscored_rows_too():
    found = labels_read({"label": "toxic"}, toxic=["0", "1", "−1"], insult=["1", "1", "−1"])
    assert found == ["0", "1"] * 8


class Counting(Loop):
    kind = "toy"

    def step(self, task, number):
        self.rows = sum(map(len, task.splits))
        return Step(task.name, task.test, [Score(task.name, "toy", "accuracy", [1])])


def test_python_resumes_a_run_that_began_with_the_first_reader(tmp_path):
    week = pd.DataFrame(records("doccano, flat")).assign(answer=["reject"] * 4 + ["accept"] * 20)
    weeks = {name: week.assign(text=week.text + name) for name in "abc"}
    Counting().run(stream_for_run(weeks, {"text": None})[:1], tmp_path)
    assert len(Counting().run(load_stream(weeks)[:2], tmp_path).steps) == 2
    loop = Counting().run(load_stream(weeks), tmp_path)
    assert (len(loop.steps), loop.rows) == (3, 24)
    with pytest.raises(InputError, match="'a' was learned from other data"):
        Counting().run(load_stream(weeks | {"a": week}), tmp_path)
