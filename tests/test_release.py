"""Every name, argument and flag of release 0.1.0 is still where it was, and binds as it did."""

import inspect
import json
from importlib import import_module

import pytest
from surface import STORED, commands, field_names, member, parameters

RELEASED = json.loads(STORED.read_text())


def broken_calls(then, now):
    """How a call that bound to the parameters `then` would fail, or bind otherwise, `now`."""
    old, new = (inspect.signature(eval(f"lambda {text}: 0")).parameters for text in (then, now))
    kinds = {p.kind for p in new.values()}
    for place, p in enumerate(old.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            if p.kind not in kinds:
                yield f"{p} is gone"
        elif p.name not in new:
            yield f"{p.name} is gone"
        elif new[p.name].kind not in (p.kind, p.POSITIONAL_OR_KEYWORD):
            yield f"{p.name} is now {new[p.name].kind.description}"
        elif p.kind != p.KEYWORD_ONLY and list(new).index(p.name) != place:
            yield f"{p.name} has moved"
    for p in new.values():
        required = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if required and (p.name not in old or old[p.name].default is not p.empty):
            yield f"{p.name} is now required"


def broken_uses(module, name, then):
    top, _, attribute = name.partition(".")
    if not hasattr(module, top):
        return [] if attribute else ["is gone"]
    value = getattr(module, top)
    if attribute:
        if not (hasattr(value, attribute) or attribute in field_names(value)):
            return ["is gone"]
        now = member(value, attribute)
    elif top not in module.__all__:
        return ["is not in __all__"]
    elif top == "DEPARTURES":  # sentences for a report, which are no set of choices
        return []
    elif isinstance(then, list):
        return [f"lacks {choice!r}" for choice in then if choice not in value]
    else:
        now = parameters(value) if then is not None and callable(value) else None
    if (then is None) != (now is None):
        return ["is now a method" if then is None else "can no longer be called"]
    return [] if then is None else list(broken_calls(then, now))


def broken_flags(then, now):
    for flag, old in then.items():
        if (new := now.get(flag)) is None:
            yield f"{flag} is gone"
            continue
        if old["values"] != new["values"] and (old["values"] or new["values"] in (0, None)):
            yield f"{flag} takes another number of values"
        if old["type"] != new["type"] and new["type"] in ("int", "float"):
            yield f"{flag} must now be {new['type']}"
        if new["choices"] and not set(old["choices"] or ["any"]) <= set(new["choices"]):
            yield f"{flag} has lost a choice"
    for flag, new in now.items():
        if new["required"] and not then.get(flag, {}).get("required"):
            yield f"{flag} is now required"


@pytest.mark.parametrize("name", [name for name in RELEASED if not name.startswith("$")])
def test_a_module_offers_what_it_did(name):
    module, released = import_module(name), RELEASED[name].items()
    broken = [f"{key}: {how}" for key, then in released for how in broken_uses(module, key, then)]
    if broken:
        pytest.fail("\n  ".join([f"In {name}:", *broken]), pytrace=False)


@pytest.mark.parametrize("name", [name for name in RELEASED if name.startswith("$")])
def test_a_command_takes_what_it_did(name):
    if broken := list(broken_flags(RELEASED[name], commands().get(name, {}))):
        pytest.fail("\n  ".join([f"In {name}:", *broken]), pytrace=False)


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        ("a, b=0, *, c=0, **more", []),
        ("a=0, b=0, d=0, c=0, **rest", []),
        ("a, d=0, b=0, *, c=0, **more", ["b has moved"]),
        ("x, b=0, *, c=0, **more", ["a is gone", "x is now required"]),
        ("a, b, *, c=0, **more", ["b is now required"]),
        ("a, *, b=0, c=0", ["b is now keyword-only", "**more is gone"]),
    ],
)
def test_a_changed_signature_is_seen(now, broken):
    assert list(broken_calls("a, b=0, *, c=0, **more", now)) == broken


def test_a_lost_name_or_flag_is_seen(monkeypatch):
    tasks = import_module("xcl.core.tasks")
    monkeypatch.delattr(tasks, "digest")
    monkeypatch.delattr(tasks.Split, "take")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)digest: is gone.*Split.take: is gone"):
        test_a_module_offers_what_it_did("xcl.core.tasks")

    now = commands()["$ xcl reproduce"]
    del now["--seeds"]
    now["--scale"]["choices"].remove("tiny")
    now["--only"]["required"] = True
    assert list(broken_flags(RELEASED["$ xcl reproduce"], now)) == [
        "--scale has lost a choice",
        "--seeds is gone",
        "--only is now required",
    ]
