"""Can the posterior over concepts and the belief about the state be read linearly from each layer?

A probe is a ridge regression, fitted on half of the sequences and scored on the other half.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV

from ginc import checks
from ginc.bayes.concepts import state_beliefs
from ginc.config.schema import Config
from ginc.data.dataset import prompt_conditions
from ginc.data.ginc_world import GincWorld
from ginc.data.prompts import query_positions, sample_prompts
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation import metrics
from ginc.evaluation.exact import Inference
from ginc.evaluation.predictor import Batch, Predictor, as_predictor
from ginc.evaluation.scorer import Scored
from ginc.studies.windows import Windows

_LONGEST, _MOST_SEQUENCES, _MOST_EXAMPLES = 32, 1000, 32
_LAST_TOKENS, _MOST_TOKEN_FEATURES, _POINTS = 3, 1000, 600
_EXAMPLES_BY_STEP = 8
_PENALTIES = np.logspace(-3, 5, 9)


def check_world(pretraining: World) -> None:
    if pretraining.corpus.fresh_concepts:
        raise GincError("probes need a list of concepts, and corpus.fresh_concepts has none")


def study(subject: Scored, world: World, config: Config) -> Iterator[dict[str, Any]]:
    windows = Windows(subject, world, config, _LONGEST)
    model, settings = windows.subject, config.prompts
    check_world(windows.pretraining)
    count = int(np.clip(settings.n_prompts, 8, _MOST_SEQUENCES))
    labels = {"predictor": model.name, **model.details}
    labels["approximation"] = windows.bayes.details["approximation"]

    batch = Batch(windows.draw(count, "probes").tokens)
    probes = _Probes(model, windows.bayes, batch, windows.spaced, isinstance(world, GincWorld))
    yield from (labels | row for row in (*probes.rows, *probes.geometry()))

    counts = np.array([n for n in settings.n_examples if n <= _MOST_EXAMPLES] or [_MOST_EXAMPLES])
    for length in settings.example_lengths if prompt_conditions(world, settings) else ():
        prompts = sample_prompts(world, count, counts[-1], length, settings.seed)
        bayes, positions = windows.bayes_on(prompts), query_positions(counts, length)
        batch = Batch(prompts.tokens.astype(np.int64), length)
        predictor = as_predictor(model, batch, positions, world.vocab_size)
        probes = _Probes(predictor, bayes, batch, positions)
        where = {"example_length": length, **bayes.details}
        yield from (labels | where | row for row in probes.rows)
        held_out = prompts.concepts[count // 2 :]
        is_beyond = positions >= (model.trained_length or np.inf)
        for own, posterior, marks in (
            (labels, probes.posterior(), is_beyond),
            ({"predictor": "bayes"}, probes.exact["concept"], is_beyond & False),
        ):
            mass = metrics.concentration(posterior, held_out)["true_concept_mass"]
            for n, mark, estimate in zip(counts, marks, metrics.estimates(mass), strict=True):
                cells = {"metric": "true_concept_mass", "n_examples": n, "beyond_context": mark}
                yield own | where | cells | estimate
        for control in probes.controls:
            mass = metrics.concentration(probes.posterior(control), held_out)["true_concept_mass"]
            for n, estimate in zip(counts, metrics.estimates(mass), strict=True):
                cells = {"metric": "control_mass", "variant": control, "n_examples": n}
                yield labels | where | cells | estimate
    yield from (labels | row for row in _by_step(windows, world, config, count // 2))


def _by_step(
    windows: Windows, world: World, config: Config, count: int
) -> Iterator[dict[str, Any]]:
    """The best layer's probes at each kept step, with no controls."""
    model, settings = windows.subject, config.prompts
    history = list(model.history())
    if not history:
        return
    documents = windows.draw(count, "probes")
    batch, concepts = Batch(documents.tokens), documents.concepts
    bayes: Inference = windows.bayes
    positions, where = windows.spaced, dict[str, Any]()
    places = [{"level": position + 1} for position in positions]
    if prompt_conditions(world, settings):
        length = settings.example_lengths[len(settings.example_lengths) // 2]
        counts = np.arange(min(max(settings.n_examples), _EXAMPLES_BY_STEP) + 1)
        prompts = sample_prompts(world, count, counts[-1], length, settings.seed)
        batch, concepts = Batch(prompts.tokens.astype(np.int64), length), prompts.concepts
        bayes, positions = windows.bayes_on(prompts), query_positions(counts, length)
        where, places = (
            {"example_length": length, **bayes.details},
            [{"n_examples": n} for n in counts],
        )
    for step, then in [*history, (model.details.get("step"), model)]:
        probes = _Probes(then, bayes, batch, positions, isinstance(world, GincWorld), False)
        here = where | {"step": step}
        for name, score in probes.best.items():
            yield here | {"metric": f"best_{name}_r_squared"} | score
        own, exact = (
            metrics.concentration(posterior, concepts[count // 2 :])["true_concept_mass"]
            for posterior in (probes.posterior(), probes.exact["concept"])
        )
        for place, estimate, mass in zip(
            places, metrics.estimates(own), exact.mean(axis=0), strict=True
        ):
            yield here | place | {"metric": "decoded_mass", "reference": mass} | estimate


class _Probe(NamedTuple):
    decoded: np.ndarray
    """(held-out sequence, position, value)"""
    score: dict[str, float]
    """Its R² there, with an interval."""
    fit: float
    """How well it does on the fitted sequences. This alone chooses the layer."""


class _Probes:
    """Every layer's probes and their controls. `exact` and `decoded` are of held-out sequences."""

    def __init__(
        self,
        model: Predictor,
        bayes: Inference,
        batch: Batch,
        positions: np.ndarray,
        shares_states: bool = True,
        has_controls: bool = True,
    ) -> None:
        mixture, half = bayes.mixture, len(batch.tokens) // 2
        n_states = mixture.start.shape[1] if shares_states else mixture.start.size
        width = bayes.n_concepts + n_states + mixture.vocab_size
        n_bytes = 64 * len(batch.tokens) * len(positions) * width
        checks.fits_in_memory("these probes", n_bytes, "lower prompts.n_prompts")
        layers = _activations(model, batch, positions)
        if not layers:
            raise GincError(f"probes need activations, and {model.name} offers none")
        features = {"model": layers}
        if has_controls:
            untrained = model.untrained()
            features |= {
                "shuffled targets": layers,
                "untrained": _activations(untrained, batch, positions) if untrained else [],
                "last tokens": [_last_tokens(batch.tokens, positions)],
                "pair counts": [_pair_counts(batch.tokens, positions)],
            }
        posterior = bayes.infer(batch, positions)[1]
        beliefs = partial(
            state_beliefs,
            tokens=batch.tokens,
            positions=positions,
            emission_noise=bayes.emission_noise,
        )
        if shares_states:
            states = beliefs(mixture)
        else:  # state 0 of one HMM has nothing to do with state 0 of another
            each = np.stack(
                [beliefs(mixture.component(i)) for i in range(len(mixture.prior))], axis=2
            )
            states = (posterior[..., None] * np.nan_to_num(each)).reshape(*posterior.shape[:2], -1)
        targets = {"concept": posterior, "state": states}
        self.exact = {name: target[half:] for name, target in targets.items()}
        self.rows: list[dict[str, Any]] = []
        taught = {name: target[:half] for name, target in targets.items()}
        best = {variant: self._probe(variant, stack, taught) for variant, stack in features.items()}
        self.decoded = {name: probe.decoded for name, probe in best["model"].items()}
        self.best = {name: probe.score for name, probe in best["model"].items()}
        self.controls = {
            variant: probes["concept"].decoded
            for variant, probes in best.items()
            if probes and variant not in ("model", "shuffled targets")
        }
        """The posterior as decoded from the best layer of each control."""

    def _probe(
        self, variant: str, layers: list[np.ndarray], taught: dict[str, np.ndarray]
    ) -> dict[str, _Probe]:
        """Add a row for each layer and target, and return the best probe of each target.

        Args:
            variant: what the layers are.
            layers: each (sequence, position, feature). The first sequences are fitted.
            taught: (fitted sequence, position, value), by the name of the target.
        """
        both = np.concatenate(list(taught.values()), axis=2)
        n_fitted, n_concepts = len(both), taught["concept"].shape[2]
        columns = {"concept": slice(n_concepts), "state": slice(n_concepts, None)}
        if (
            variant == "shuffled targets"
        ):  # each gets its neighbour's, so positions stay as they are
            both = np.roll(both, 1, axis=0)

        best: dict[str, _Probe] = {}
        for depth, layer in enumerate(layers, start=1):
            decoded, fits = _ridge(layer[:n_fitted], both, layer[n_fitted:])
            level = 0 if variant in ("last tokens", "pair counts") else depth
            for name, part in columns.items():
                score = _r_squared(decoded[..., part], self.exact[name], taught[name])
                cells = {"metric": f"{name}_r_squared", "variant": variant, "level": level}
                self.rows.append(cells | score)
                if name not in best or fits[part].sum() > best[name].fit:
                    best[name] = _Probe(decoded[..., part], score, fits[part].sum())
        return best

    def posterior(self, control: str | None = None) -> np.ndarray:
        """The one decoded from the model, or from a control, made a distribution."""
        decoded = self.decoded["concept"] if control is None else self.controls[control]
        decoded = np.maximum(decoded, 1e-12)
        return decoded / decoded.sum(axis=-1, keepdims=True)

    def geometry(self) -> Iterator[dict[str, Any]]:
        """Points in a plane: the concepts on a polygon, and the states by principal components."""
        for name, exact in self.exact.items():
            points, size = exact.reshape(-1, exact.shape[-1]), exact.shape[-1]
            angles, centre = np.pi / 2 + 2 * np.pi * np.arange(size) / size, np.zeros(size)
            plane = np.stack([np.cos(angles), np.sin(angles)], axis=1)
            if name == "state" and size > 1:
                components = PCA(2, svd_solver="full").fit(points)
                plane, centre = components.components_.T, components.mean_
            for variant, beliefs in (("exact", exact), ("decoded", self.decoded[name])):
                for index, pair in enumerate(
                    (beliefs.reshape(-1, size)[:_POINTS] - centre) @ plane
                ):
                    for axis, value in zip("xy", pair, strict=True):
                        cells = {"variant": variant, "level": index, "value": round(value, 4)}
                        yield {"metric": f"{name}_{axis}", **cells}


def _activations(model: Predictor, batch: Batch, positions: np.ndarray) -> list[np.ndarray]:
    if model.causal:
        return model.activations(batch, positions)
    alone = [model.activations(batch.up_to(at), np.array([at])) for at in positions]
    return [np.concatenate(layer, axis=1) for layer in zip(*alone, strict=True)]


def _last_tokens(tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(sequence, position, feature): the commonest tokens and adjacent pairs at each distance back.

    Concepts differ in their transitions, so a probe on single tokens would be no control.
    """
    padded = np.pad(tokens + 1, ((0, 0), (_LAST_TOKENS, 0)))
    last, base = (
        padded[:, positions[:, None] + _LAST_TOKENS - np.arange(_LAST_TOKENS)],
        padded.max() + 1,
    )
    codes = np.concatenate([last, last[..., :-1] * base + last[..., 1:]], axis=2)
    codes = codes * codes.shape[2] + np.arange(codes.shape[2])
    kinds, counts = np.unique(codes, return_counts=True)
    kept = kinds[np.argsort(-counts, kind="stable")[:_MOST_TOKEN_FEATURES]]
    return (codes[..., None] == kept).any(axis=2)


def _pair_counts(tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Count the commonest tokens and adjacent pairs in all that has been read.

    The evidence for a concept is nearly linear in these counts. A network that only keeps them,
    and has learned nothing of the concepts, would let a probe do the inference for it.

    Args:
        tokens: (sequence, position).
        positions: After which tokens to take the counts.

    Returns:
        (sequence, position, feature), scaled to length 1 so that one probe fits all positions.
    """
    base = tokens.max() + 1
    pairs = (tokens[:, :-1] + 1) * base + tokens[:, 1:]  # above every single token
    kinds, totals = np.unique(np.c_[tokens, pairs], return_counts=True)
    kept = np.sort(kinds[np.argsort(-totals, kind="stable")[:_MOST_TOKEN_FEATURES]])
    counts = np.zeros((len(tokens), len(positions), len(kept)))
    for index, position in enumerate(positions):
        codes = np.c_[tokens[:, : position + 1], pairs[:, :position]]
        sequences, places = np.nonzero(np.isin(codes, kept))
        features = np.searchsorted(kept, codes[sequences, places])
        np.add.at(counts[:, index], (sequences, features), 1)
    return counts / np.maximum(np.linalg.norm(counts, axis=2, keepdims=True), 1)


def _ridge(
    seen: np.ndarray, taught: np.ndarray, unseen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions (sequence, position, target), and each target's leave-one-out score."""
    inputs, others = (each.reshape(-1, seen.shape[-1]).astype(float) for each in (seen, unseen))
    scale = inputs.std(axis=0).mean() or 1.0
    probe = RidgeCV(_PENALTIES, alpha_per_target=True)
    probe.fit(inputs / scale, taught.reshape(len(inputs), -1))
    return probe.predict(others / scale).reshape(*unseen.shape[:2], -1), probe.best_score_


def _r_squared(decoded: np.ndarray, exact: np.ndarray, taught: np.ndarray) -> dict[str, float]:
    """The share of variance explained, with the delta method's interval over sequences."""
    error, total = (
        np.square(guess - exact).sum(axis=(1, 2)) for guess in (decoded, taught.mean(axis=(0, 1)))
    )
    spread = total.mean() if total.mean() > 1e-12 else np.nan  # a constant has none to explain
    ratio = error.mean() / spread
    return metrics.estimates((1 - ratio - (error - ratio * total) / spread)[:, None])[0]
