"""The worlds in which predictors are planted."""

import json
import tempfile
from pathlib import Path

import numpy as np

import ginc


def hmm_world(concepts):
    """From a list of (start, transitions, emissions)."""
    names = ("start", "transitions", "emissions")
    content = {
        "kind": "hmm_mixture",
        "vocabulary": [f"t{token}" for token in range(len(concepts[0][2][0]))],
        "concepts": [
            {name: np.asarray(law).tolist() for name, law in zip(names, hmm, strict=True)}
            for hmm in concepts
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "world.json"
        path.write_text(json.dumps(content))
        return ginc.load_world(path)


def random_hmms(seed):
    """3 HMMs with 3 states and 8 tokens."""
    random = np.random.default_rng(seed)
    return hmm_world(
        [
            (np.full(3, 1 / 3), random.dirichlet([0.7] * 3, 3), random.dirichlet([0.5] * 8, 3))
            for _ in range(3)
        ]
    )


def coins():
    """8 coins. One next token cannot show the weights on so many."""
    return hmm_world([([1], [[1]], [[heads, 1 - heads]]) for heads in np.linspace(0.1, 0.9, 8)])


def world_of(kind, seed):
    """`kind` is `hmm_mixture`, or a config whose world to draw again."""
    return (
        random_hmms(seed) if kind == "hmm_mixture" else ginc.load_world(kind, {"world.seed": seed})
    )
