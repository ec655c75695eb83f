"""Run random combinations of settings to their reports. Each that ginc accepts must get there.

python tests/faults/combinations.py [COUNT [FIRST_SEED]]

A combination that is refused before any work is not counted. One that fails later, in words or
with a traceback, is printed as a command.
"""

import contextlib
import io
import itertools
import random
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))
from in_process import InProcessPool

import ginc
from ginc.experiment import launcher
from ginc.reporting import FigureWarning
from ginc.studies import STUDIES

# Small, so that a run takes seconds. Any of CHOICES may replace one of these.
BASE = {
    "grid": "null",
    "world.n_entities": 3,
    "world.n_properties": 4,
    "world.vocab_size": 14,
    "world.n_concepts": 3,
    "world.n_unseen_concepts": 1,
    "prompts.n_prompts": 12,
    "prompts.example_lengths": 3,
    "model.width": 16,
    "train.steps": 5,
    "train.precision": "float32",
    "eval.n_progress_points": 2,
    "eval.n_pool_concepts": 5,
    "study.n_prompts": 4,
    "study.n_examples": "1,2",
    "study.example_length": 3,
    "study.n_pool_concepts": 20,
}
CHOICES = {
    "world.seed": [0, 1, 2, 3],
    "world.vocab_size": [2, 3, 50, 300],
    "world.n_entities": [1, 2, 6],
    "world.n_properties": [2, 3, 7],
    "world.n_concepts": [1, 2, 7, 60],
    "world.n_unseen_concepts": [0, 3],
    "world.n_permutations": [1, 2, 30],
    "world.transition_temperature": [0, 1, 100],
    "world.start_temperature": [0, 0.1],
    "world.entity_persistence": [0, 0.5, 1],
    "world.transition_floor": [0, 0.5, 1],
    "world.prior": ["1,0,0", "5,1,1", "0,1,1"],
    "world.entity_zipf": [1, 10],
    "world.n_chains": [2, 3],
    "world.n_memories": [2, 3],
    "world.description_share": [0.5, 1],
    "corpus.fresh": ["true"],
    "corpus.n_documents": [1, 3],
    "corpus.document_length": [33, 65, 100],
    "corpus.n_validation_documents": [0, 1],
    "corpus.validation_length": [2, 5, 40],
    "corpus.prior": ["1,0,0", "0,1,3"],
    "corpus.noise": [0.1, 1],
    "corpus.concept_zipf": [1, 10],
    "corpus.fresh_concepts": ["true"],
    "corpus.switch_rate": [0.05, 1],
    "corpus.prompt_share": [0.5, 1],
    "corpus.prompt_format": ["channel"],
    "corpus.example_lengths": [2, "3,9"],
    "corpus.relabelled_share": [0.5, 1],
    "corpus.packing": ["neighbours", "random", "concept"],
    "corpus.pack_into": ["batch"],
    "corpus.packed_share": [0.5],
    "corpus.piece_length": [1, 3, 15],
    "corpus.hidden_states": ["true"],
    "prompts.n_prompts": [1, 2, 30],
    "prompts.example_lengths": [2, "2,4", 10],
    "prompts.n_examples": [0, 1, "3,5", "0,40"],
    "prompts.conditions": ["gold", "unseen", "reference-ood", "gold,reference-ood"],
    "model.kind": ["lstm"],
    "model.n_layers": [1, 3],
    "model.dropout": [0.3],
    "model.style": ["gpt2"],
    "model.n_heads": [2, 4],
    "model.mixing": ["false"],
    "model.attention_window": [1, 5],
    "model.objective": ["masked", "encoder-decoder"],
    "train.steps": [1, 2, 12],
    "train.batch_size": [1, 3],
    "train.context_length": [1, 2, 8, 64],
    "train.targets": ["exact"],
    "train.optimizer": ["adamw"],
    "train.warmup_steps": [2, 100],
    "train.decay_share": [0, 1],
    "train.plateau_steps": [1, 3],
    "train.carry_state": ["true"],
    "train.gradient_clip": [0.1],
    "eval.bayes_floor": [1e-6, 1],
    "eval.prompt_bayes": ["false"],
    "eval.n_read_out_prompts": [0, 1],
    "eval.n_progress_points": [0, 1, 4],
    "eval.n_progress_prompts": [1],
    "eval.progress_n_examples": [0, 1],
    "study.example_length": [2, 5],
    "study.n_examples": [1, "2,6"],
    "study.n_shown": [3, 6],
    "study.n_prompts": [2, 7],
    "report.against": ["runs", "n_examples", "example_length", "parameters", "world.vocab_size"],
    "launch.snapshots": ["false"],
}


def draw(seed):
    generator = random.Random(seed)
    keys = generator.sample(list(CHOICES), generator.randint(4, 12))
    settings = BASE | {key: generator.choice(CHOICES[key]) for key in keys}
    if studies := generator.sample(list(STUDIES), generator.choice([0, 1, 1, 2])):
        settings["report.studies"] = ",".join(studies)
    return [f"{key}={value}" for key, value in settings.items()]


def attempt(overrides):
    """`passed`, `refused` if that was before anything was written, or the traceback."""
    with tempfile.TemporaryDirectory() as scratch:
        out, quiet = Path(scratch, "run"), io.StringIO()
        try:
            with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
                ginc.run("smoke", overrides, "launch.accelerator=cpu", out=out)
        except Exception as error:
            is_early = isinstance(error, ginc.GincError) and not out.exists()
            return "refused" if is_early else traceback.format_exc(limit=-4)
        return "passed"


def main(count=200, first_seed=0):
    warnings.simplefilter("error", FigureWarning)
    n_passed = n_failed = 0
    for seed in itertools.count(first_seed):
        overrides = draw(seed)
        outcome = attempt(overrides)
        if outcome == "passed":
            n_passed += 1
        elif outcome != "refused":
            n_failed += 1
            print(f"seed {seed}: ginc run smoke {' '.join(overrides)}\n{outcome}", flush=True)
        if n_passed + n_failed == count:
            print(f"{n_passed} of {count} reached their report, in seeds {first_seed} to {seed}")
            return n_failed


if __name__ == "__main__":
    with mock.patch.object(launcher, "open_pool", lambda *_: InProcessPool()):
        sys.exit(main(*map(int, sys.argv[1:])) > 0)
