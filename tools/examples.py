"""Make a notebook's example stand alone, by putting first the earlier statements that it needs."""

import ast
import re


def _statements(code):
    "Each top-level statement with its source. An import of several names becomes one for each."
    for node in ast.parse(code).body:
        if isinstance(node, ast.ImportFrom):
            for name in node.names:
                one = ast.ImportFrom(node.module, [name], 0)
                yield one, ast.unparse(one)
        else:
            first = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
            yield node, "\n".join(code.splitlines()[first - 1 : node.end_lineno])


def _names(node, context):
    found = [one for one in ast.walk(node) if isinstance(one, ast.Name)]
    return {one.id for one in found if isinstance(one.ctx, context)}


def _binds(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {one.asname or one.name.split(".")[0] for one in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Assign):
        return set().union(*(_names(target, ast.Store) for target in node.targets))
    return set()


def _needs(node):
    "The names that a statement takes from outside. An assignment may read its own target."
    inner = {one.arg for one in ast.walk(node) if isinstance(one, ast.arg)}
    return _names(node, ast.Load) - inner - (_names(node, ast.Store) - _binds(node))


def standing_alone(example, earlier):
    "`example`, after the statements of the code `earlier` that define its names."
    wanted, imports, others = set(), [], []
    for node, _ in reversed(list(_statements(example))):
        wanted = (wanted - _binds(node)) | _needs(node)
    for node, source in reversed(list(_statements(earlier))):
        if _binds(node) & wanted:
            wanted = (wanted - _binds(node)) | _needs(node)
            is_import = isinstance(node, ast.Import | ast.ImportFrom)
            (imports if is_import else others).insert(0, source)
    own = re.sub(r"^# ?\|.*\n", "", example, flags=re.M)
    return "\n\n".join(filter(None, [_joined(imports), "\n".join(others), own]))


def _joined(imports):
    "One line for each module."
    names = {}
    for line in imports:
        start, _, name = line.rpartition(" import ")
        names.setdefault(f"{start} import " if start else line, []).extend([name] if start else [])
    return "\n".join(start + ", ".join(found) for start, found in names.items())
