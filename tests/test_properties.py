"""What must hold for any text and any state. The examples are drawn from a fixed seed."""

import csv
import re
import unicodedata
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import xcl
from xcl.core.display import for_plot, for_terminal
from xcl.core.scores import Score
from xcl.core.storage import load_tree, save_tree
from xcl.learn.runs import Step, writing
from xcl.show.page import Section, Table, chart, render
from xcl.show.text_report import coloured
from xcl.text import LRP, Classifier, Lime, Student
from xcl.text.data.explanation import Explanation, to_terminal
from xcl.text.data.words import remove_words, split_words, word_spans

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

TRAPS = ["<b>", "</td>", "<!--", "&amp;", "=1+1", "\x1b[2J", "\x9b", "$", "\\", "^", "\u202e"]
TRAPS += ["</s>", "<mask>", "अच्छी", "好", "👎🏽", "isn't", "19.99", "\uffff", *" \t\r\n\"',-@\0"]
TEXTS = st.lists(st.sampled_from(TRAPS) | st.text(max_size=4), max_size=8).map("".join)


def tries(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def explained(text):
    spans = word_spans(text)
    return Explanation(text, split_words(text), spans, np.arange(len(spans)), text, 0.5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@pytest.fixture(scope="module")
def student(model_folder, sentences):
    clf = Classifier.from_pretrained(model_folder)
    return Student(clf, samples=4, student_epochs=1, width=16).fit(sentences[:20])


@pytest.fixture(scope="module")
def loaded(student, folder):
    student.save(folder / "student")
    return xcl.load(folder / "student")


@tries(200)
@given(st.text() | TEXTS)
def test_words_cover_any_text_in_order(text):
    spans = word_spans(text)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges) and all(start < end for start, end in spans)
    [kept] = remove_words(text, spans, [[True] * len(spans)])
    assert "".join(kept.split()) == "".join("".join(text[a:b] for a, b in spans).split())
    assert set(text) - set(kept) <= {c for c in text if c.isspace() or not c.isalnum()}


@tries(10)
@given(st.lists(TEXTS, min_size=2, max_size=4))
def test_order_and_company_change_no_score_and_spans_index_the_text(student, texts):
    for explainer in (student, Lime(student.classifier, 10), LRP(student.classifier)):
        alone = {text: explainer.explain(text, "positive").scores for text in texts}
        for found in explainer.explain([*texts[::-1], texts[0]], "positive"):
            assert found.scores == pytest.approx(alone[found.text], abs=1e-3)
            assert [found.text[start:end] for start, end in found.spans] == found.words


@tries(15)
@given(TEXTS)
def test_a_loaded_student_gives_the_very_same_explanation(student, loaded, text):
    assert loaded.explain(text).to_dict() == student.explain(text).to_dict()


SHAPES = array_shapes(min_dims=0, min_side=0, max_side=3)
LEAVES = st.none() | st.integers() | st.floats() | TEXTS
LEAVES |= arrays(st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8"]), SHAPES).map(np.transpose)
KEYS = st.sampled_from(["$tensor", "$array", "$pairs"]) | st.integers() | TEXTS
TREES = st.recursive(LEAVES, lambda t: st.lists(t) | st.dictionaries(KEYS, t), max_leaves=8)


def bits(node):
    if isinstance(node, np.ndarray):
        return node.dtype, node.shape, node.tobytes()
    if isinstance(node, dict):
        return {key: bits(value) for key, value in node.items()}
    return list(map(bits, node)) if isinstance(node, list) else repr(node)


@tries(60)
@given(TREES)
def test_a_tree_comes_back_bit_for_bit(folder, tree):
    save_tree(tree, folder / "tree")
    assert bits(load_tree(folder / "tree")) == bits(tree)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@tries(100)
@given(TEXTS)
def test_text_stays_text_in_html(text):
    def page(text):
        table = Table([text], [[coloured(explained(text)), text]], text)
        return Page(render("", text, [Section(text, [text], tables=[table])]))

    assert page(text).tags <= page("plain").tags and page(text).text.count(text) >= 6
    shown = Page(explained(text)._repr_html_())
    assert shown.tags <= {"div", "b", "br", "span"} and shown.text.startswith(f"{text} 50.0%")
    assert all(word in shown.text[len(text) :] for word in split_words(text))


@tries(50)
@given(TEXTS)
@example("a\r=1+1")
def test_text_stays_text_in_a_csv(folder, text):
    with writing(folder / "run", "toy") as writer:
        writer.write_results([Step(text, None, [Score(text, "m", "accuracy", [1])])], seed=0)
    with open(folder / "run/results.csv", encoding="utf-8", newline="") as file:
        [row] = csv.DictReader(file)
    assert not row["task"].lstrip().startswith(tuple("=+-@"))
    spelled = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in "\t\n\r" else c for c in text
    )
    assert row["task"].lstrip("'").splitlines() == spelled.lstrip("'").splitlines()


@tries(100)
@given(TEXTS)
def test_text_stays_text_in_a_terminal(text):
    ours = r"\x1b\[(30;48;2;\d+;\d+;\d+|0)m"
    for shown in (for_terminal(text), re.sub(ours, "", to_terminal(explained(text)))):
        assert not any(unicodedata.category(c) == "Cc" or c == "\u202e" for c in shown)
    assert not text.isprintable() or for_terminal(text) == text


@tries(15)
@given(TEXTS)
@example("$x^$ \\$ \uffff")
def test_text_stays_text_in_a_plot(text):
    picture = chart(lambda ax: ax.set_axis_off() or ax.set_title(for_plot(text, 999)), "")
    svg = ElementTree.fromstring(b64decode(picture.address.partition(",")[2]))
    assert "".join(label.text for label in svg.findall(".//{*}text")) == for_terminal(text)
