"""The process that trains and evaluates one run. Under DDP each rank is one of these."""

import datetime
import itertools
import json
import math
import os
import platform
import sys
import threading
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ginc import __version__, files
from ginc.config.schema import Config
from ginc.data.dataset import prompt_conditions, scored_prompts, scored_sets
from ginc.data.prompts import prompt_length
from ginc.errors import GincError
from ginc.evaluation.exact import EXACT_NAMES
from ginc.evaluation.methods import is_out_of_date
from ginc.evaluation.network import Network
from ginc.evaluation.results import LOG, read_results, table
from ginc.evaluation.scorer import Scorer, tokens_for_basis
from ginc.experiment.folders import ENVIRONMENT, Run
from ginc.experiment.job import Job
from ginc.experiment.mirror import Mirror
from ginc.experiment.trained import new_network, open_network
from ginc.hmm.threads import available_cores
from ginc.startup import lazy_torchmetrics
from ginc.studies import conduct
from ginc.training import checkpoint
from ginc.training.engine import accelerator, compiles, count_parameters, training_dtype
from ginc.training.monitor import progress_scorers


def work(job: Job) -> None:
    torch.set_num_threads(available_cores())
    is_first = os.environ["RANK"] == "0"
    try:
        with ExitStack() as stack:
            if is_first:
                stack.enter_context(files.locked(job.run.folder, ".worker-lock"))
                job.set_status("starting")
            mirror = Mirror(job) if is_first and job.config.wandb.mode != "disabled" else None
            if not job.run.weights.exists():
                _train(job, mirror, is_first)
            if is_first and job.evaluates:
                network = open_network(job.run, accelerator(job.config))
                if job.run.needs_evaluation(job.config):
                    _evaluate(job, network)
                for name in job.run.missing_studies(job.config):
                    _study(job, network, name)
            if mirror:
                mirror.finish()
    except Exception as error:
        is_ours = isinstance(error, GincError | OSError)
        message = str(error) if is_ours else f"{error!r}; see {job.run.output}"
        if is_first:
            job.set_status("failed", error=message)
        raise


def _train(job: Job, mirror: Mirror | None, is_first: bool) -> None:
    with lazy_torchmetrics():
        from ginc.training.trainer import fit  # evaluation alone has no use for Lightning

    run, config, world = job.run, job.config, job.run.world()

    def progress(step: int, loss: float, seconds_left: float, rows: list[dict[str, Any]]) -> None:
        detail = f"step {step:,} of {config.train.steps:,}, loss {loss:.3f}"
        left = "" if math.isnan(seconds_left) else _duration(seconds_left)
        detail += f", {left} left" if left else ""
        job.set_status("training", share=step / config.train.steps, detail=detail, left=left)
        if mirror:
            mirror.log(rows)

    network, dataset = new_network(config, world), run.dataset(config)
    launches = run.read_note(ENVIRONMENT, {"version": files.FORMAT_VERSION, "launches": []})
    launches["launches"].append(_environment(config, network.module))
    if is_first:
        run.forget_training()
        run.write_note(ENVIRONMENT, launches)
        if compiles(network.module, config):
            job.set_status("compiling", detail="the model, for its first step")
    started = time.monotonic()
    splits = dataset.checked_tokens()
    is_prompted = job.evaluates and bool(prompt_conditions(world, config.prompts))
    fit(
        network,
        config,
        *splits,
        run.folder,
        progress,
        is_prompted * _scored_tokens(config, network),
    )
    if is_first:
        launches["launches"][-1]["seconds"] = round(time.monotonic() - started, 1)
        run.write_note(ENVIRONMENT, launches)
        checkpoint.save_tensors(run.weights, checkpoint.weights(network.module))
        run.record_training()


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def _scored_tokens(config: Config, network: Network) -> int:
    n_prompts, total = config.prompts.n_prompts, 0
    for condition, length, n_examples in scored_sets(config.prompts):
        total += n_prompts * prompt_length(n_examples, length)
        if condition == "gold":
            total += tokens_for_basis(network, network.pretraining, n_prompts, config.eval)
    return total


def _environment(config: Config, model: torch.nn.Module) -> dict[str, Any]:
    device = torch.device(accelerator(config))
    cpu = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "device": torch.cuda.get_device_name() if device.type == "cuda" else cpu,
        "processes": config.launch.n_ranks,
        "threads": torch.get_num_threads(),
        "precision": str(training_dtype(config, device)).removeprefix("torch."),
        "parameters": count_parameters(model),
        "versions": {
            "ginc": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "lightning", "numpy", "numba")},
        },
    }


def _evaluate(job: Job, network: Network) -> None:
    run, config, tables = job.run, job.config, []
    if not prompt_conditions(network.world, config.prompts):
        job.set_status("evaluating", detail="documents; prompts need entities and a delimiter")
        tables.append(conduct("positions", network, network.world, config))
    exact = [name for name in EXACT_NAMES if config.eval.prompt_bayes or name != "prompt_bayes"]
    n_sets = len(scored_sets(config.prompts))
    for done, (prompts, n_examples) in enumerate(scored_prompts(network.world, config)):
        detail = f"{prompts.condition} prompts of example length {prompts.example_length}"
        job.set_status("evaluating", share=done / n_sets, detail=detail)
        scorer = Scorer(prompts, network.pretraining, config.eval, n_examples)
        tables.append(scorer.score([network, *exact]))
    final = pd.concat(tables).assign(step=config.train.steps)
    run.add_evaluation(config, final, _score_log_again(run, network))


def _score_log_again(run: Run, network: Network) -> pd.DataFrame | None:
    """The log's scores on prompts, at each step that is out of date and whose weights were kept."""
    log, config = read_results(run.checked(run.folder / LOG)), run.config()
    steps = set(log.loc[is_out_of_date(log), "step"])
    if not steps:
        return None
    scorers, rows = progress_scorers(network, config), []
    kept = itertools.chain(
        [(0, network.untrained())], network.history(), [(config.train.steps, network)]
    )
    for step, model in kept:
        if model and step in steps:
            rows += [row | {"step": step} for scorer in scorers for row in scorer.rows([model])]
    return table(rows)


def _study(job: Job, network: Network, name: str) -> None:
    job.set_status("studying", detail=name)
    rows = conduct(name, network, network.world, job.config)
    job.run.add_study(name, rows.fillna({"step": job.config.train.steps}))


def _follow_parent() -> None:
    """The parent holds our standard input open, so its end means that the parent is gone."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_follow_parent, daemon=True).start()
    asked = Run(request["name"], Path(request["folder"]))
    work(Job(asked, Config.model_validate(request["config"]), request["evaluates"]))
    # Everything is on disk, and taking torch apart would add a second to every run.
    sys.stdout.flush()
    os._exit(0)
