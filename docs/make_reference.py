"""Write the signatures and descriptions of docs/reference/python.md from the code.

python -m docs.make_reference

The page's own text stays. What stands between `<!-- api NAME ... -->` and `<!-- end -->` is replaced.
"""

import ast
import inspect
import re
import sys
import textwrap
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import labelsieve

PAGE = Path(__file__).parent / "reference/python.md"
INTERNAL = {"Loop.step", "Predictor.read", "Predictor.predict_batch", "Predictor.assess", "Predictor.release"}
"""Methods that labelsieve's own services call, and that take or return its own types."""
NEVER_BUILT = {"Maintenance", "Predictions", "Labels"}
"""Classes that a program is handed, and does not make."""


def describe(path):
    """One function or class, with its attributes and its public methods."""
    found = attrgetter(path)(labelsieve)
    node = ast.parse(textwrap.dedent(inspect.getsource(found))).body[0]
    if isinstance(node, ast.FunctionDef):
        return f"`{path}({_parameters(node)})`\n\n{_prose(node)}\n"
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    built = methods.get("__init__") if path not in NEVER_BUILT else None
    lines = [f"`{path}({_parameters(built)})`" if built else f"`{path}`", "", _prose(node), ""]
    attributes = {}
    for statement, following in pairwise([*node.body, *(built.body if built else ()), None]):
        target = getattr(statement, "target", None) or next(iter(getattr(statement, "targets", ())), None)
        is_described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        if target and (is_described or statement in node.body):
            attributes[ast.unparse(target).removeprefix("self.")] = (
                following.value.value if is_described else ""
            )
    rows = [f"| `{name}` | {_cell(text)} |" for name, text in attributes.items() if name[0] != "_" and text]
    if plain := [f"`{name}`" for name, text in attributes.items() if name[0] != "_" and not text]:
        lines += [f"It has {', '.join(plain)}{', and these' * bool(rows)}.", ""]
    lines += ["| Attribute | Meaning |", "|---|---|", *rows, ""] if rows else []
    rows = [
        f"| `{name}{_call(method)}` | {_cell(_prose(method))} |"
        for name, method in methods.items()
        if name[0] != "_" and f"{path}.{name}" not in INTERNAL and ast.get_docstring(method)
    ]
    return "\n".join(lines + (["| Method | What it does |", "|---|---|", *rows, ""] if rows else []))


def _call(method):
    return "" if "property" in map(ast.unparse, method.decorator_list) else f"({_parameters(method)})"


def _parameters(function):
    """The parameters without their types, and with the value of each constant that is a default."""
    arguments = function.args
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    return re.sub(r"=([A-Z_]{2,})\b", _constant, ast.unparse(arguments)).replace("'", '"')


def _constant(name):
    modules = (module for key, module in list(sys.modules.items()) if key.startswith("labelsieve."))
    (value,) = {vars(module)[name[1]] for module in modules if name[1] in vars(module)}
    return f"={value!r}"


def _prose(node):
    return (ast.get_docstring(node) or "").partition(">>>")[0].strip()


def _cell(text):
    return " ".join(text.split()).replace("|", r"\|")


def render(page):
    def block(match):
        return f"<!-- api {match[1]} -->\n" + "\n".join(map(describe, match[1].split())) + "<!-- end -->"

    return re.sub(r"<!-- api (.*?) -->.*?<!-- end -->", block, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text()))
