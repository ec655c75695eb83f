"""Settings given as `--KEY=VALUE`, which is how a W&B sweep passes them."""

from unittest import mock

import pytest
from typer.testing import CliRunner

import ginc
from ginc.cli import app
from ginc.config.loading import load_runs


def overrides_of(line, function="train"):
    """The overrides that a command line hands to the Python function of its command."""
    with mock.patch.object(ginc, function) as called, mock.patch("ginc.data.preview.preview"):
        result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0, result.output
    (overrides,) = (argument for argument in called.call_args.args if isinstance(argument, list))
    return overrides


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("run smoke --out a.b", "run"),
        ("train smoke --out=a.b", "train"),
        ("generate --out a smoke", "generate"),
        ("check smoke", "check"),
        ("eval a", "eval"),
        ("study bayes a", "study"),
        ("import a --out b", "import_dataset"),
    ],
)
def test_every_command_takes_overrides_with_dashes(command, function):
    name, rest = command.split(maxsplit=1)
    line = f"{name} --a.b=1 {rest} c.d=2 --e.f -3 --g.h=i=j"
    assert overrides_of(line, function) == ["a.b=1", "c.d=2", "e.f=-3", "g.h=i=j"]


def test_values_may_be_written_as_python_prints_them():
    swept = {
        "train.learning_rate": 1e-05,
        "train.steps": 300.0,
        "corpus.fresh": True,
        "corpus.dataset": None,
        "prompts.n_examples": [1, 2],
    }
    overrides = [f"{key}={value}" for key, value in swept.items()]
    assert load_runs("smoke", overrides) == load_runs("smoke", swept)


@pytest.mark.parametrize("option", ["--ot=a", "--publshed a.csv", "--verbose"])
def test_a_mistyped_option_is_not_taken_for_a_setting(option):
    result = CliRunner().invoke(app, ["run", "smoke", *option.split(), "--out", "unused"])
    assert result.exit_code == 2 and "No such option" in result.output


@pytest.mark.parametrize("option", ["--steps=5", "--train.stepz=5"])
def test_a_mistyped_setting_is_answered_with_the_nearest(option):
    with pytest.raises(ginc.GincError, match=r"the nearest is train\.steps"):
        load_runs("smoke", overrides_of(f"train smoke {option} --out unused"))
