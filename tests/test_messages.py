"""Every setting, keyword, command, option and function that an error message names exists."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer

import ginc
from ginc.cli import app
from ginc.config.parsing import KEYS, SECTIONS

PACKAGE = Path(ginc.__file__).parent
COMMANDS = typer.main.get_command(app).commands
OPTIONS = {name for command in COMMANDS.values() for p in command.params for name in p.opts}
FILE_ENDINGS = {"json", "csv", "yaml", "npy", "pkl", "safetensors", "py", "md", "html", "txt"}
# Attributes of the objects that users call `world` and `model`, which only look like settings.
ATTRIBUTES = {f"world.{name}" for name in dir(ginc.World)} | {"model.world", "model.pretraining"}
TEXT_NODES = (ast.Constant, ast.JoinedStr, ast.BinOp, ast.IfExp, ast.Dict)
# These print the advice that they are given.
ADVISERS = {"fits_in_memory", "first_of_alike"}


def text_of(node):
    """The text of a literal, with `{}` for what is filled in; None for any other node."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "{}" for part in node.values)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return None


def texts_under(node, assignments):
    """The literals in an expression, and in what was assigned to the variables that it uses."""
    if isinstance(node, ast.Name):
        others = {name: values for name, values in assignments.items() if name != node.id}
        for value in assignments.get(node.id, ()):
            yield from texts_under(value, others)
        return
    text = text_of(node)
    if text is not None and " " in text:  # a lone word is a key of some dictionary
        yield text
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from texts_under(child, assignments)


def messages(tree):
    """The line and the text of each piece of an error message in a module."""
    assignments, calls = {}, []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            if isinstance(node.value, TEXT_NODES):
                assignments.setdefault(node.targets[0].id, []).append(node.value)
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
            if name.endswith("Error") or name in ADVISERS:
                calls.append(node)
    for call in calls:
        for text in texts_under(call, assignments):
            yield call.lineno, text


def public_keywords():
    """The parameters of ginc's public functions, classes and methods."""
    callables = [getattr(ginc, name) for name in ginc.__all__ if name != "GincError"]
    for owner in filter(inspect.isclass, callables.copy()):
        callables += [method for _, method in inspect.getmembers(owner, inspect.isfunction)]
    return {name for function in callables for name in inspect.signature(function).parameters}


def unknown_names(text, keywords):
    for name in re.findall(rf"(?<![\w./])(?:grid\.)?((?:{'|'.join(SECTIONS)})\.\w+)", text):
        if name not in (*KEYS, *ATTRIBUTES) and name.partition(".")[2] not in FILE_ENDINGS:
            yield name
    for name, arguments in re.findall(r"\bginc\.(\w+)(?:\(([^()]*))?", text):
        if name in ginc.__all__:
            parameters = inspect.signature(getattr(ginc, name)).parameters if arguments else ()
            passed = re.findall(r"(?<![\w.'\"])(\w+)=", arguments)
            yield from (f"ginc.{name}({word}=)" for word in passed if word not in parameters)
        elif name not in FILE_ENDINGS and not any(PACKAGE.glob(name)):
            yield f"ginc.{name}"
    for name in re.findall(r"(?<![\w.}-])([a-z_]+)=", text):
        if name not in keywords:
            yield f"{name}="
    # Elsewhere "ginc" is the subject of a sentence.
    for name in re.findall(r"(?:`|\b(?:run|try|use|with|by|from):? )ginc ([a-z]+)", text):
        if name not in COMMANDS:
            yield f"ginc {name}"
    yield from set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) - OPTIONS


def test_every_name_in_an_error_message_exists():
    keywords, faults, n_messages = public_keywords(), set(), 0
    for path in PACKAGE.rglob("*.py"):
        for line, text in messages(ast.parse(path.read_text())):
            n_messages += 1
            place = f"{path.relative_to(PACKAGE)}:{line}"
            faults |= {f"{place} names {name}" for name in unknown_names(text, keywords)}
    assert n_messages > 150
    assert not faults, "\n".join(sorted(faults))


@pytest.mark.parametrize(
    "name",
    ["train.stepz", "ginc.fitt", "ginc.study(other_world=)", "colour=", "ginc evaluate", "--outt"],
)
def test_a_wrong_name_would_be_found(name):
    source = f'advice = "try {name}"\nraise GincError(f"{{cause}} failed; {{advice}}")'
    texts = [text for _, text in messages(ast.parse(source))]
    assert [wrong for text in texts for wrong in unknown_names(text, {"other_world"})] == [name]
