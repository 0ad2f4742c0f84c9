"""What a release lets its users import and type. Run under that release to store it."""

import argparse
import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import xcl
from xcl.cli import make_parser

STORED = Path(__file__).with_name("release") / "surface.json"
PROTOCOLS = {"__call__", "__len__", "__iter__", "__getitem__", "__enter__", "__exit__"}


def parameters(function, skip=0):
    """A signature without annotations, and with 0 for every default: `a, b=0, *, c=0`."""
    try:
        found = list(inspect.signature(function).parameters.values())[skip:]
    except ValueError:  # a subclass of a built-in type
        return "*args"
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else 0) for p in found
    ]
    return str(inspect.Signature(bare))[1:-1]


def member(owner, name):
    """A method's parameters, without `self`; None for a property or a field."""
    value = getattr(owner, name, None)
    if not callable(value):
        return None
    return parameters(value, skip=inspect.isfunction(inspect.getattr_static(owner, name)))


def field_names(owner):
    return [f.name for f in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []


def describe(name, value):
    """Parameters for what is called, a list for a set of choices, and None for the rest."""
    if isinstance(value, dict | tuple | list | set) and all(isinstance(v, str) for v in value):
        return {name: sorted(value)}
    ours = str(getattr(value, "__module__", "")).startswith("xcl")
    if not (ours and (inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)))):
        return {name: None}
    bases = [base for base in getattr(value, "__mro__", []) if base.__module__.startswith("xcl")]
    members = {key for base in bases for key in vars(base)} | set(field_names(value))
    public = sorted(key for key in members if key in PROTOCOLS or not key.startswith("_"))
    return {name: parameters(value)} | {f"{name}.{key}": member(value, key) for key in public}


def modules():
    found = {}
    for name in ["xcl", *(m.name for m in pkgutil.walk_packages(xcl.__path__, "xcl."))]:
        module = import_module(name)
        for key in getattr(module, "__all__", []):
            found.setdefault(name, {}).update(describe(key, getattr(module, key)))
    return found


def commands(parser=None, name="$ xcl"):
    """For each command, its flags and (by position) its arguments."""
    found = {name: {}}
    for action in (parser or make_parser(with_settings=True))._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, below in action.choices.items():
                found |= commands(below, f"{name} {word}")
            continue
        place = f"argument {1 + sum(key.startswith('argument') for key in found[name])}"
        for flag in action.option_strings or [place]:
            found[name][flag] = {
                "values": action.nargs,
                "type": getattr(action.type, "__name__", None),
                "required": action.required and action.nargs != "*",
                "choices": list(action.choices or []),
            }
    return found


if __name__ == "__main__":
    blocks = [
        f'"{title}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
        + "\n}"
        for title, entries in (modules() | commands()).items()
    ]
    STORED.write_text("{\n" + ",\n".join(blocks) + "\n}\n")
