"""The `ginc` command. Each subcommand calls the Python function of its name."""

import itertools
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import ginc
from ginc.errors import GincError
from ginc.startup import quicken
from ginc.studies import STUDIES

app = typer.Typer(
    help="In-context learning on mixtures of HMMs, beside the exact Bayesian answer. "
    "Start with: ginc run quickstart --out runs/quickstart",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Config = Annotated[
    str,
    typer.Argument(metavar="CONFIG", help="A YAML file, or a name such as quickstart or paper."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as train.steps=500."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
Runs = Annotated[Path, typer.Argument(metavar="DIR", help="A run, or a grid of runs.")]
Published = Annotated[
    Path | None, typer.Option(metavar="CSV", help="The paper's curves, to draw beside ours.")
]


class TakesSettings(TyperCommand):
    """A command that also takes `KEY=VALUE` as `--KEY=VALUE`, which is how a W&B sweep passes it.

    Any other option is left to the parser, so a mistyped `--out` gets its usual error.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [param for param in self.params if param.param_type_name == "option"]
        option_names = {name for option in options for name in option.opts}
        n_missing = len(self.params) - len(options) - 1  # arguments that precede the overrides

        rewritten: list[str] = []
        overrides: list[str] = []  # held back until those arguments have come
        arguments = iter(args)
        for argument in arguments:
            name = argument.partition("=")[0]
            if argument == "--":
                rewritten += [argument, *arguments]
                n_missing = 0
            elif argument in option_names:
                rewritten += [argument, *itertools.islice(arguments, 1)]
            elif name.startswith("--") and name not in option_names and _is_setting(name[2:]):
                override = argument.removeprefix("--")
                if argument == name:  # `--train.steps 500`
                    override = "=".join([override, *itertools.islice(arguments, 1)])
                overrides.append(override)
            else:
                rewritten.append(argument)
                if not argument.startswith("-"):
                    n_missing -= 1
            if n_missing <= 0:
                rewritten += overrides
                overrides.clear()
        return super().parse_args(ctx, rewritten)


def _is_setting(name: str) -> bool:
    """Whether `name` is meant as a setting. One without its section gets the error that adds it."""
    from ginc.config.parsing import KEYS

    return "." in name or name == "grid" or any(name in key.split(".") for key in KEYS)


@app.command(cls=TakesSettings)
def run(config: Config, out: Out, overrides: Overrides = None, published: Published = None) -> None:
    """Generate, train, evaluate and report; resumes where it stopped."""
    ginc.run(config, overrides or [], out=out, published=published)
    _point_to_report(out)


@app.command(cls=TakesSettings)
def check(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the table and figures here.")
    ] = None,
) -> None:
    """Say what a config's world allows, or each world of a grid, before any training."""
    ginc.check(config, overrides or [], out=out)


@app.command(cls=TakesSettings)
def generate(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Write a dataset: the world, documents and prompts."""
    from ginc.data.preview import preview

    print(preview(ginc.generate(config, overrides or [], out=out)))


@app.command(cls=TakesSettings)
def train(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Train, without the final evaluation; resumes where it stopped."""
    ginc.train(config, overrides or [], out=out)
    print(f"Trained. To score it: ginc eval {shlex.quote(str(out))}")


@app.command(name="eval", cls=TakesSettings)
def evaluate(
    folder: Runs,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as prompts.n_prompts=10000."),
    ] = None,
) -> None:
    """Score trained runs, perhaps on other prompts, and update their report."""
    ginc.eval(folder, overrides or [])
    _point_to_report(folder)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs or grids.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write; by default the first DIR.")
    ] = None,
    published: Published = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="AXES", help="Figures across runs, such as parameters,world.vocab_size."
        ),
    ] = None,
) -> None:
    """Make results.csv, figures and report.html from evaluated runs."""
    ginc.report(*folders, out=out, published=published, against=against)
    _point_to_report(out or folders[0])


@app.command(
    cls=TakesSettings,
    epilog="\b\nStudies:\n" + "\n".join(f"  {name}: {STUDIES[name]}" for name in STUDIES),
)
def study(
    name: Annotated[str, typer.Argument(metavar="NAME", help="One of the studies below.")],
    folder: Runs,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as study.example_length=3."),
    ] = None,
) -> None:
    """Do one study on trained runs, and add it to their report."""
    ginc.study(name, folder, overrides or [])
    _point_to_report(folder)


@app.command(name="import", cls=TakesSettings)
def import_dataset(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A folder from the code of Xie et al.")
    ],
    out: Out,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Only corpus.prior and corpus.noise."),
    ] = None,
) -> None:
    """Read a dataset in the format of the paper's code."""
    from ginc.data.preview import preview

    print(preview(ginc.import_dataset(source, overrides or [], out=out)))
    print(f"To train on it: ginc run paper {shlex.quote(f'corpus.dataset={out}')} --out DIR")


@app.command(name="export")
def export_dataset(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset.")], out: Out
) -> None:
    """Write a dataset in the format of the paper's code."""
    print(f"Exported to {ginc.export_dataset(folder, out=out)}")


def _point_to_report(folder: Path) -> None:
    print(f"Report: {folder / 'report.html'}")


def main() -> None:
    quicken()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # stops workers too
    try:
        app()
    except (GincError, OSError) as error:
        sys.exit(f"ginc: {error}")
