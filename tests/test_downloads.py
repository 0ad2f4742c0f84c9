"""The downloaders, against a local server that answers well or badly."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from xcl.core.downloads import download
from xcl.core.errors import InputError
from xcl.text.data import named_sets as sources
from xcl.text.data.stream import inspect, load_stream
from xcl.text.models.pretrained import load_pretrained

pytestmark = pytest.mark.filterwarnings("ignore::xcl.core.errors.Notice")

STARS = [5, 4, 3, 5, 1] * 600
LINES = [
    json.dumps({"rating": float(stars), "title": "Hm", "text": f"Nuts &amp; bolts<br />{i}"}) + "\n"
    for i, stars in enumerate(STARS)
]
BODY = "".join(LINES).encode()
MD5 = hashlib.md5(BODY).hexdigest()
FAULTS = {
    "404": {"status": 404},
    "cut within a line": {"body": BODY[:500], "length": len(BODY)},
    "cut between lines": {"body": "".join(LINES[:20]).encode(), "length": len(BODY)},
    "another file": {"body": b"<html>Please sign in</html>"},
    "nothing": {"body": b""},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        reply = {"status": 200, "body": BODY, **self.server.fault}
        self.send_response(reply["status"])
        self.send_header("Content-Length", reply.get("length", len(reply["body"])))
        self.end_headers()
        self.wfile.write(reply["body"])

    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.send_error(self.server.fault["status"])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.fault = [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *args: None  # a client that has enough hangs up
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.delenv("XCL_DATA", raising=False)
        monkeypatch.setattr(sources, "PER_CLASS", 10)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_a_download_is_kept(server, tmp_path):
    assert download(server.url, tmp_path / "new" / "a.bin", MD5).read_bytes() == BODY
    assert files_in(tmp_path) == ["a.bin"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_download_leaves_nothing_and_says_where_the_file_goes(server, tmp_path, fault):
    server.fault = FAULTS[fault]
    cause = "404" if fault == "404" else "wrong checksum"
    with pytest.raises(InputError, match=rf"{cause}.*save it as .*a\.bin"):
        download(server.url, tmp_path / "a.bin", MD5)
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("status", [404, 503])
def test_a_model_that_cannot_be_had_is_asked_for_once(server, monkeypatch, status):
    server.fault = {"status": status}
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with pytest.raises(InputError, match=rf"'some/model' could not be loaded .*{status}"):
        load_pretrained("some/model")
    assert [path for path in server.asked if "some/model" in path] == [
        "/some/model/resolve/main/config.json"
    ]


def test_amazon_is_fetched_once(server):
    stream = load_stream("amazon")
    assert [task.name for task in stream][::9] == ["Home_and_Kitchen", "Video_Games"]
    assert stream.classes == ["negative", "positive"]
    assert server.asked[4] == (
        "/datasets/McAuley-Lab/Amazon-Reviews-2023/resolve/main/raw/review_categories/Books.jsonl"
    )
    negative = [
        text for s in stream[0].splits for text in s.take((s.labels == 0).nonzero()[0]).inputs
    ]
    assert sorted(negative) == sorted(f"Nuts & bolts {i}" for i in range(4, 50, 5))
    assert sum(map(len, stream[0].splits)) == 20
    assert load_stream("amazon")[0].fingerprint() == stream[0].fingerprint()
    assert len(server.asked) == 10


def test_amazon_stops_reading_when_it_has_enough(server):
    server.fault = {"length": 10**10}  # reading to the end would find the transfer cut
    assert len(load_stream("amazon")) == 10


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_amazon_download_is_not_cached(server, tmp_path, fault):
    server.fault = FAULTS[fault]
    with pytest.raises(InputError, match=r"could not be fetched .* as .*Home_and_Kitchen\.jsonl"):
        load_stream("amazon")
    assert files_in(tmp_path) == []
    server.fault = {}
    assert len(load_stream("amazon")) == 10


OLD_COLUMNS = (
    "marketplace customer_id review_id product_id product_parent product_title product_category "
    "star_rating helpful_votes total_votes vine verified_purchase review_headline review_body "
    "review_date"
)


def test_amazon_prefers_files_that_the_user_holds(server, tmp_path, monkeypatch):
    folder = tmp_path / "own" / "amazon"
    folder.mkdir(parents=True)
    monkeypatch.setenv("XCL_DATA", str(folder.parent))
    old = folder / "amazon_reviews_us_Luggage_v1_00.tsv"
    row = 'US\t1\tR1\tB1\t2\t"Big" bag\tLuggage\t{}\t0\t0\tN\tY\tHm\t"Roomy {}\t2015-08-31\n'
    old.write_text(
        OLD_COLUMNS.replace(" ", "\t") + "\n" + "".join(row.format(s, s) for s in "15" * 3)
    )
    (folder / "Books.jsonl").write_text(
        '{"text": "Dull", "label": 0}\n{"text": "Fun", "label": 1}\n'
    )
    (folder / "Video_Games.jsonl").write_bytes(BODY)  # saved as a failed download's message asks

    def rows(source, task):
        found = map(json.loads, inspect(source).rows())
        return [(row["text"], row["label"]) for row in found if row["task"] == task]

    roomy = [('"Roomy 1', "negative"), ('"Roomy 5', "positive")] * 3
    assert rows("amazon", "Luggage") == rows(old, old.stem) == roomy
    assert rows("amazon", "Books") == [("Dull", "negative"), ("Fun", "positive")]
    assert rows("amazon", "Video_Games") == rows("amazon", "Office_Products")
    assert len(server.asked) == 7


INTENTS = "text,category\n" + "".join(f"Question {i},intent_{i % 77}\n" for i in range(770))


@pytest.fixture
def bank(server, tmp_path, monkeypatch):
    """The server gives ten questions for each of 77 intents, under either file's name."""
    server.fault = {"body": INTENTS.encode()}
    md5 = hashlib.md5(INTENTS.encode()).hexdigest()
    monkeypatch.setattr(sources, "BANKING_URL", server.url)
    monkeypatch.setattr(sources, "BANKING_MD5", {"train": md5, "test": md5})
    monkeypatch.chdir(tmp_path)
    return server


def test_banking77_is_fetched_once_and_split_into_seven_tasks(bank):
    stream = load_stream("banking77")
    assert [[len(split) for split in task.splits] for task in stream] == [[99, 11, 110]] * 7
    intents = [set(task.train.labels) for task in stream]
    assert [len(own) for own in intents] == [11] * 7 and len(set().union(*intents)) == 77
    assert [set(task.test.labels) for task in stream] == intents
    assert set(load_stream("banking77", seed=1)[0].train.labels) != intents[0]
    assert len(load_stream("banking77", classes_per_task=7)) == 11
    assert bank.asked == ["/train.csv", "/test.csv"]


def test_a_changed_banking77_is_not_cached(bank, tmp_path):
    bank.fault = {"body": INTENTS.encode()[:-30]}
    with pytest.raises(InputError, match=r"wrong checksum.*banking77.train\.csv"):
        load_stream("banking77")
    assert files_in(tmp_path) == []


def test_banking77_prefers_files_that_the_user_holds(bank, tmp_path, monkeypatch):
    folder = tmp_path / "own" / "banking77"
    folder.mkdir(parents=True)
    (folder / "train.csv").write_text(INTENTS)
    (folder / "test.csv").write_text(INTENTS.replace("Question", "Held"))
    monkeypatch.setenv("XCL_DATA", str(folder.parent))
    assert {text[:4] for task in load_stream("banking77") for text in task.test.inputs} == {"Held"}
    monkeypatch.chdir(folder.parent)  # now the name is a folder's, which is one task
    assert [len(task.test) for task in load_stream("banking77")] == [770]
    assert bank.asked == []
