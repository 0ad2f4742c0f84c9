"""The reference describes every public name and command."""

import reference
from entries import Entry, Value, entry, gaps, public
from fastcore.docments import docments

import xcl
from xcl.vision.data.stream import SCENARIOS

WHERE = "see 'The reference' in nbs/guides/work_on_xcl.ipynb"


def test_every_name_and_command_has_an_entry_with_an_example():
    sections = reference.sections()
    assert [name for name in public() if not reference.address(name)] == [], WHERE
    assert set(reference.commands()) - set(sections) == set(), WHERE
    assert [name for name, (_, example) in sections.items() if not example] == [], WHERE


def test_every_parameter_and_flag_is_described():
    assert sorted({gap for name in public() for gap in gaps(entry(name))}) == [], WHERE
    bare = [
        f"{command} {flag.dest}"
        for command, parser in reference.commands().items()
        for flag in reference.flags(parser)
        if not flag.help
    ]
    assert bare == []


def test_a_gap_is_seen():
    given = [Value("told", "int", "how many"), Value("untold", "int", "")]
    bare = Entry("f", "m", "f", summary="", parameters=given, result=Value("", "Any", ""))
    assert list(gaps(bare)) == ["m:f", "m:f(untold)", "m:f(return)"]


def test_a_default_of_none_must_say_what_then_happens():
    mute = Value("mute", "int | None", "how many", "None")
    told = Value("told", "int | None", "how many; by default all", "None")
    assert list(gaps(Entry("f", "m", "f", "Counts.", parameters=[mute, told]))) == [
        "m:f(mute=None)"
    ]


def test_a_comment_may_fill_several_lines_above_its_parameter():
    about = {one.name: one.about for one in entry("xcl.vision.load_stream").parameters}
    assert about["scenario"].startswith("what the model knows")
    assert all(f'"{name}":' in about["scenario"] for name in SCENARIOS)


def test_a_method_of_a_shared_base_is_described():
    assert "mend" in [one.name for one in entry("xcl.Audit").members]


def test_the_files_are_current():
    stale = [at.name for at, text in reference.files().items() if at.read_text("utf-8") != text]
    assert stale == [], "run: python tools/reference.py"


def test_docments_tells_what_a_parameter_is_for():
    assert docments(xcl.text.Lime)["samples"].startswith("altered copies of each input")
