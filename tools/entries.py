"""What the source says of each public name: its docstring, and the comments on its parameters."""

import ast
import inspect
import io
import re
import sys
import tokenize
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from importlib import import_module
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parent.parent

# Parameters that mean the same wherever they have this type, and so need no comment.
USUAL = {
    "seed: int": "of its random choices; the same seed gives the same result",
    "rng: np.random.Generator": "the source of its random choices",
    "device: Device": '"cpu", "cuda" or "mps"; by default the model\'s, or a GPU if there is one',
    "ax: Axes | None": "where to draw; by default a new figure",
    "state: dict[str, Any]": "what `state_dict` gave",
    "run: Run": "an opened run folder",
    "history: pd.DataFrame": "a run's results, as `LLE.history` and `ICL.history` give them",
    "input: Any": "one input, such as a text",
    "inputs: list[Any]": "inputs, such as texts",
    "texts: list[Any]": "texts, or pairs",
    "texts: Text | Iterable[Text]": "a text or a `Pair`, or many",
    "logits: Floats": "the black box's answers, with the classes last",
    "logits: Tensor": "the black box's answers: inputs × classes",
    "masked: bool": "whether the inputs hold the mask token on purpose",
    "readings: list[Reading]": "inputs that the black box has read",
    "spans: list[Any]": "where each part is in the input",
    "masks: Masks": "a row for each altered copy, true where it keeps a part",
    "removal: str": '"delete" a part, or put the "mask" token in its place',
    "head: int": "which of the learner's output layers, from 0",
}

# Not public themselves, but all their methods are: of `LLE` and `ICL`, and of an audit.
SHARED_BASES = ("Loop", "Diagnosis")

# A default of None tells a reader nothing, so its comment must say what then happens.
TELLS_OF_NONE = r"\b([Bb]y default|[Ww]ithout|None)\b"


@dataclass
class Value:
    "A parameter, an attribute or a result."

    name: str
    type: str
    about: str
    default: str | None = None


@dataclass
class Entry:
    "A function, a class, one of its members, or a constant."

    name: str
    module: str
    path: str  # within the module, such as "LLE.explain"
    summary: str
    call: str = ""  # such as "Lime(classifier, samples=1000)"
    parameters: list[Value] = field(default_factory=list)
    attributes: list[Value] = field(default_factory=list)
    result: Value | None = None
    members: list["Entry"] = field(default_factory=list)
    declared_by: str = ""  # for a member: another public class that describes it


@cache
def public():
    "For each name such as `xcl.text.Lime`: its module, and what it is called there."
    found = {}
    for stub in sorted(ROOT.glob("xcl/**/__init__.pyi"), key=lambda path: len(path.parts)):
        package = ".".join(stub.parent.relative_to(ROOT).parts)
        for module, name in re.findall(r"^from (\.\S+) import (\w+)", stub.read_text(), re.M):
            found[f"{package}.{name}"] = _origin(import_module(module, package), name)
    return found


def _origin(module, name):
    for node in _parsed(module.__name__)[0].body:
        if isinstance(node, ast.ImportFrom) and name in [one.name for one in node.names]:
            source = import_module("." * node.level + node.module, module.__package__)
            return _origin(source, name)
    return module.__name__, name


@cache
def _parsed(module):
    "A module's tree, the comment on each of its lines, and those lines."
    source = inspect.getsource(sys.modules[module])
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {one.start[0]: one.string for one in tokens if one.type == tokenize.COMMENT}
    pragma = r"^# *|(# *)?(type: ignore|noqa).*"
    comments = {n: re.sub(pragma, "", text).strip() for n, text in comments.items()}
    return ast.parse(source), comments, source.split("\n")


def _defined(body):
    "Statements by the name that they define. Of overloads, the last counts."
    found = {}
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            if not any(ast.unparse(one).endswith(".setter") for one in node.decorator_list):
                found[node.name] = node
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            found[ast.unparse(getattr(node, "target", None) or node.targets[0])] = node
    return found


def _class_node(kind):
    return _defined(_parsed(kind.__module__)[0].body)[kind.__name__]


def _ancestors(kind):
    return [one for one in kind.__mro__ if one.__module__.startswith("xcl.")]


def _definitions(kind, name):
    "Each class of xcl that defines `name` for `kind`, nearest first, with the statement."
    nodes = [(one, _defined(_class_node(one).body).get(name)) for one in _ancestors(kind)]
    return [(one, node) for one, node in nodes if node]


def _code(node):
    return ast.unparse(node).replace("'", "") if node else ""


def _shown(default):
    if default is inspect.Parameter.empty:
        return None
    if isinstance(default, type) or inspect.isfunction(default):
        return default.__name__
    return repr(default).replace("'", '"').replace("<factory>", "empty")


def _arguments(module, node):
    "A function's parameters as they are written, by name."
    given = node.args
    nodes = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    found = {}
    for one in filter(None, nodes):
        # On the line of `def` a comment describes the result.
        about = _comment(module, one) if one.lineno > node.lineno else ""
        found[one.arg] = Value(one.arg, _code(one.annotation), about)
    return found


def _with_signature(entry, function, written):
    "Fill in the call and the parameters. `written` gives a parameter's type and comment."
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    shown = []
    for one in given:
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        if one.kind == one.KEYWORD_ONLY and not any(text.startswith("*") for text in shown):
            shown.append("*")
        value, default = written(one.name), _shown(one.default)
        about = value.about or USUAL.get(f"{one.name}: {value.type}", "")
        entry.parameters.append(Value(stars + one.name, value.type, about, default))
        shown.append(stars + one.name + (f"={default}" if default else ""))
    entry.call = f"{entry.name}({', '.join(shown)})"
    return entry


def _result(module, node):
    if (kind := _code(node.returns)) in ("None", ""):
        return None
    about = _parsed(module)[1].get(node.returns.end_lineno, "")
    return Value("", kind, about)


def _function(module, node, function):
    entry = Entry(node.name, module, node.name, ast.get_docstring(node) or "")
    entry.result = _result(module, node)
    return _with_signature(entry, function, _arguments(module, node).get)


def _comment(module, node):
    "The comment at the end of a parameter or an assignment, or on lines of its own above it."
    _, comments, lines = _parsed(module)
    own = takewhile(lambda n: re.match(r" *# (?!%%)", lines[n - 1]), range(node.lineno - 1, 0, -1))
    return comments.get(node.end_lineno) or " ".join(comments[n] for n in sorted(own))


def _field(kind, name):
    "A field of a dataclass, or an attribute. A subclass that gives no comment keeps the old one."
    found = [one for one in _definitions(kind, name) if isinstance(one[1], ast.AnnAssign)]
    abouts = [_comment(owner.__module__, node) for owner, node in found]
    notes = {one.name: one.metadata for one in fields(kind)}.get(name) if is_dataclass(kind) else {}
    if notes:
        choices = ", ".join(f'`"{one}"`' for one in notes["choices"])
        abouts.insert(0, notes["about"] + (f". One of {choices}" if choices else ""))
    return Value(name, _code(found[0][1].annotation), next(filter(None, abouts), ""))


def _inherited(definitions, name):
    "A parameter, with the nearest comment on it."
    functions = [(owner, node) for owner, node in definitions if isinstance(node, ast.FunctionDef)]
    values = [_arguments(owner.__module__, node).get(name) for owner, node in functions]
    about = next((one.about for one in values if one and one.about), "")
    return Value(name, values[0].type, about)


@cache
def _public_classes():
    things = {name: getattr(sys.modules[at[0]], at[1]) for name, at in reversed(public().items())}
    mine = [(name, one) for name, one in things.items() if inspect.isclass(one)]
    return {one: name for name, one in mine if one.__module__.startswith("xcl.")}


def _protocols(kind):
    "The public protocols whose methods `kind` has."
    for one in _public_classes():
        names = [name for name in vars(one) if not name.startswith("_")]
        is_protocol = getattr(one, "_is_protocol", False)
        if is_protocol and one is not kind and all(hasattr(kind, name) for name in names):
            yield one


def _member(kind, name):
    definitions = _definitions(kind, name)
    owner, node = definitions[0]
    if name != "explain":  # which means another thing in each protocol
        definitions += [found for one in _protocols(kind) for found in _definitions(one, name)]
    functions = [(one, at) for one, at in definitions if isinstance(at, ast.FunctionDef)]
    summary = next(filter(None, (ast.get_docstring(at) for _, at in functions)), "")
    entry = Entry(name, owner.__module__, f"{owner.__name__}.{name}", summary)
    others = [one for one, _ in functions if one is not kind and one in _public_classes()]
    if owner.__name__ in SHARED_BASES:  # then the first public class below it describes the method
        heirs = [one for one in _ancestors(kind)[1:] if issubclass(one, owner)]
        others += [one for one in heirs if one in _public_classes()]
    if others and not (owner is kind and ast.get_docstring(node)):
        entry.declared_by = _public_classes()[others[0]]
    results = [one for at, code in functions if (one := _result(at.__module__, code))]
    if _result(owner.__module__, node):
        entry.result = next((one for one in results if one.about), results[0])
    if any("property" in ast.unparse(one) for one in node.decorator_list):
        return entry
    return _with_signature(entry, getattr(kind, name), lambda one: _inherited(functions, one))


def _is_internal(kind, name):
    "Whether a method only serves a base class that is not public."
    if kind.__name__.endswith("Callback"):  # the Trainer calls its methods
        return True
    definitions = _definitions(kind, name)
    if any(one in _public_classes() and ast.get_docstring(node) for one, node in definitions):
        return False  # a public class describes its own version
    first = definitions[-1][0]
    promised = any(name in vars(one) for one in _protocols(kind))
    return not (first in _public_classes() or first.__name__ in SHARED_BASES or promised)


def _class(kind, name):
    node = _class_node(kind)
    entry = Entry(name, kind.__module__, kind.__name__, ast.get_docstring(node) or "")
    initial = _definitions(kind, "__init__")
    if initial and kind.__init__ is initial[0][0].__init__:
        _with_signature(entry, kind, lambda name: _inherited(initial, name))
    elif is_dataclass(kind) or hasattr(kind, "_fields"):
        _with_signature(entry, kind, lambda name: _field(kind, name))
    taken = {one.name for one in entry.parameters}
    names = [name for one in _ancestors(kind) for name in _defined(_class_node(one).body)]
    for name in dict.fromkeys(name for name in names if not name.startswith("_")):
        nearest = _definitions(kind, name)[0][1]
        if isinstance(nearest, ast.FunctionDef):
            if not _is_internal(kind, name):
                entry.members.append(_member(kind, name))
        elif isinstance(nearest, ast.AnnAssign) and name not in taken:
            if (value := _field(kind, name)).about:
                entry.attributes.append(value)
        elif inspect.isclass(made := getattr(kind, name, None)) and made in _public_classes():
            entry.attributes.append(Value(name, "", f"makes a `{made.__name__}`"))
    return entry


@cache
def entry(name):
    "The entry of a public name."
    module, own = public()[name]
    node, thing = _defined(_parsed(module)[0].body)[own], getattr(sys.modules[module], own)
    if isinstance(node, ast.ClassDef) or (inspect.isclass(thing) and thing in _public_classes()):
        return _class(thing, own)
    if isinstance(node, ast.FunctionDef):
        return _function(module, node, thing)
    return Entry(own, module, "", _comment(module, node), ast.unparse(node))


def gaps(one):
    "What an entry leaves undescribed."
    where = f"{one.module}:{one.path or one.name}"
    if not one.summary:
        yield where
    yield from (f"{where}({value.name})" for value in one.parameters if not value.about)
    for value in one.parameters:
        if value.default == "None" and not re.search(TELLS_OF_NONE, value.about):
            yield f"{where}({value.name}=None)"
    if one.result and one.result.type == "Any" and not one.result.about:
        yield f"{where}(return)"
    for member in one.members:
        if not member.declared_by:
            yield from gaps(member)
