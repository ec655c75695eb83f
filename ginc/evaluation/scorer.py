"""Score any predictors on prompts, at every number of examples, in chunks of bounded memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ginc import checks
from ginc.config.parsing import nearest, validate
from ginc.config.schema import EvalConfig
from ginc.data.documents import Documents
from ginc.data.ginc_world import with_entities
from ginc.data.prompts import Prompts, most_probable, query_positions, source_world
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation import metrics, results
from ginc.evaluation.basis import fit_basis, shape_of_windows
from ginc.evaluation.exact import (
    EXACT_NAMES,
    FLOOR_RANGE,
    Bayes,
    Inference,
    PromptBayes,
    TrueConcept,
)
from ginc.evaluation.losses import score_documents
from ginc.evaluation.methods import READ_OUT_METRICS
from ginc.evaluation.predictor import Batch, Predictor, as_predictor, ask, check_distinct
from ginc.evaluation.read_out import ReadOut, can_read_out
from ginc.progress import working

if TYPE_CHECKING:
    from ginc.evaluation.nearest.learner import Learner

_NUMBERS_AT_ONCE = 2**22
_DEFAULTS = EvalConfig()
_PROMPTS_TO_CHECK_BASIS, _WORSE_RESIDUAL = 50, 0.05

Scored = Predictor | Callable[[Any], Any] | str
_Bases = dict[int, "Learner | None"]
"""For each predictor that is read out, by its index. The first chunk of prompts fills it."""


def evaluate(
    predictors: Scored | Sequence[Scored],
    prompts: Prompts | Documents,
    *,
    n_examples: Sequence[int] | None = None,
    bayes_floor: float = _DEFAULTS.bayes_floor,
    emission_noise: float = _DEFAULTS.emission_noise,
    n_read_out_prompts: int = _DEFAULTS.n_read_out_prompts,
    other_world: bool = False,
    world: World | None = None,
    context_length: int | None = None,
) -> pd.DataFrame:
    """Score predictors on prompts, or give their losses on documents beside that of `bayes`.

    Args:
        predictors: one or a list. Each is a loaded model, a `Predictor`, a torch module, a plain
            function, or the name of an exact predictor.
        prompts: a set of prompts, or of documents.
        n_examples: for prompts, the numbers of examples to score at; by default all.
        bayes_floor: for prompts, as `eval.bayes_floor`.
        emission_noise: for prompts, as `eval.emission_noise`.
        n_read_out_prompts: for prompts, as `eval.n_read_out_prompts`.
        other_world: whether to allow a model that was trained on another world.
        world: for documents, the world of `bayes`; by default the models', or their own.
        context_length: for documents, the tokens in a window; by default as the models trained.

    Returns:
        A tidy table of each predictor's metrics, with intervals.

    Raises:
        GincError: if a predictor's output cannot be read, or its world is another.
    """
    listed: list[Any] = list(predictors) if isinstance(predictors, list | tuple) else [predictors]
    given = {"eval.bayes_floor": bayes_floor, "eval.emission_noise": emission_noise}
    settings = validate(given | {"eval.n_read_out_prompts": n_read_out_prompts})
    if isinstance(prompts, Documents):
        if n_examples is not None:
            raise GincError("n_examples= is for prompts; documents have no examples")
        source = _world_of_documents(listed, prompts, world, other_world)
        return results.table(score_documents(listed, prompts, source, context_length))
    if not isinstance(prompts, Prompts):
        raise GincError(
            "evaluate takes what ginc.sample_prompts or ginc.sample_documents returns, "
            f"not a {type(prompts).__name__}"
        )
    if world is not None or context_length is not None:
        raise GincError("world= and context_length= are for documents; prompts know their own")
    if not other_world:
        advice = "sample these prompts from `model.world`, or pass other_world=True"
        check_trained_on(listed, prompts.world, advice)
    pretraining = pretraining_of(listed, prompts.world)
    return Scorer(prompts, pretraining, settings.eval, n_examples).score(listed)


def _world_of_documents(
    predictors: list[Any], documents: Documents, world: World | None, other_world: bool
) -> World:
    """The world of `bayes`: `world` if given, or else as for prompts that of the models' corpus."""
    if world is not None:
        if not isinstance(world, World):
            raise GincError(f"world= takes what ginc.load_world returns, not {world!r}")
        if not other_world:
            check_trained_on(predictors, world, "pass other_world=True to score it all the same")
        return world
    if documents.world is not None:
        if not other_world:
            advice = "sample these documents from `model.pretraining`, or pass other_world=True"
            check_trained_on(predictors, documents.world, advice)
        return pretraining_of(predictors, documents.world)
    worlds = [model.world for model in predictors if isinstance(model, Predictor) and model.world]
    if other_world or len({trained_on.fingerprint() for trained_on in worlds}) != 1:
        raise GincError("a dataset's documents do not know their world; pass it as world=")
    return pretraining_of(predictors, worlds[0])


def check_trained_on(predictors: list[Any], world: World, advice: str) -> None:
    """Refuse a model of another world, with the advice that suits the caller."""
    for model in predictors:
        trained_on = model.world if isinstance(model, Predictor) else None
        if trained_on is not None and trained_on.fingerprint() != world.fingerprint():
            raise GincError(f"{model.name} was trained on another world; {advice}")


def pretraining_of(predictors: list[Any], world: World) -> World:
    """The world of `bayes`: `world`, as the corpus of those models that trained on it showed it."""
    worlds = [
        model.pretraining or model.world
        for model in predictors
        if isinstance(model, Predictor)
        and model.world is not None
        and model.world.fingerprint() == world.fingerprint()
    ]
    if any(
        each.n_concepts != worlds[0].n_concepts or not np.allclose(each.prior, worlds[0].prior)
        for each in worlds
    ):
        raise GincError("these models trained under different priors; evaluate them one by one")
    for other in worlds[1:]:
        for key, value in other.law_settings().items():
            if key != "corpus.prior" and value != worlds[0].law_settings()[key]:
                raise GincError(
                    f"these models trained with different {key}; evaluate them one by one"
                )
    return worlds[0] if worlds else world


def tokens_for_basis(model: Predictor, world: World, n_prompts: int, settings: EvalConfig) -> int:
    """How many tokens of documents a model reads, when a set of `gold` prompts is scored."""
    if settings.n_read_out_prompts and can_read_out(world):
        return math.prod(shape_of_windows(model, world, n_prompts))
    return 0


@dataclass(frozen=True, eq=False)
class Scores:
    predictor: Predictor
    metric: str
    values: np.ndarray
    """(prompt, query)"""
    details: dict[str, Any]
    """What was assumed, as columns of results."""


class Scorer:
    """Holds prompts and their exact predictors, to score one model or many."""

    def __init__(
        self,
        prompts: Prompts,
        pretraining: World,
        settings: EvalConfig,
        n_examples: Sequence[int] | None = None,
    ) -> None:
        limit = prompts.n_examples + 1
        wanted = np.arange(limit) if n_examples is None else np.atleast_1d(n_examples)
        wanted = checks.integer_array("n_examples", wanted, ("count",), 0, limit)
        if len(wanted) == 0:
            raise GincError("n_examples should list at least one number")
        self.n_examples = np.unique(wanted).astype(np.int64)
        self.positions = query_positions(self.n_examples, prompts.example_length)
        tokens = checks.token_array(prompts.tokens, prompts.world.vocab_size)
        for name in ("labels", "concepts", "start_properties"):
            checks.refuse_mask(name, getattr(prompts, name))
        self.prompts = replace(prompts, tokens=tokens[:, : self.positions[-1] + 1])
        self._pretraining, self._settings = with_entities(pretraining, "a prompt"), settings
        self._truth = TrueConcept(source_world(prompts.world, prompts.condition))
        self._bayes = self._bayes_at(settings.bayes_floor)

    def score(self, predictors: Sequence[Scored]) -> pd.DataFrame:
        return results.table(self.rows(predictors))

    def rows(self, predictors: Sequence[Scored]) -> list[dict[str, Any]]:
        return [row for scores in self.scores(predictors) for row in self._summarise(scores)]

    def scores(self, predictors: Sequence[Scored]) -> list[Scores]:
        """Each metric of each predictor, prompt by prompt."""
        resolved = [self._resolve(predictor) for predictor in predictors]
        check_distinct(resolved)
        floors = FLOOR_RANGE if self._bayes in resolved and self._bayes.floor else ()
        variants = {f"accuracy_at_floor_{floor:g}": self._bayes_at(floor) for floor in floors}
        bases: _Bases = {}
        values: dict[tuple[int, str], list[np.ndarray]] = defaultdict(list)
        world, length = self.prompts.world, self.prompts.tokens.shape[1]
        n_concepts = max(world.n_concepts, self._pretraining.n_concepts)
        per_query = 4 * world.vocab_size + n_concepts * world.n_properties
        at_once = max(1, _NUMBERS_AT_ONCE // (length + len(self.positions) * per_query))
        with working("scoring") as note:
            for first in range(0, len(self.prompts), at_once):
                note(f"prompt {first:,} of {len(self.prompts):,}")
                rows = slice(first, first + at_once)
                for index, metric, chunk in self._score_rows(resolved, bases, variants, rows):
                    values[index, metric].append(chunk)
        return [
            Scores(
                resolved[index],
                metric,
                np.concatenate(chunks),
                self._details(variants.get(metric, resolved[index]), bases.get(index), metric),
            )
            for (index, metric), chunks in values.items()
        ]

    def _details(
        self, predictor: Predictor, basis: "Learner | None", metric: str
    ) -> dict[str, Any]:
        """What a row rests on. The true concepts take the floor and noise that `bayes` takes."""
        if metric == "kl_to_bayes":
            return {**self._bayes.details, **predictor.details}
        if metric in READ_OUT_METRICS and self._is_read_out(predictor):
            if basis is None:
                return {**self._bayes.details, "basis": "true", **predictor.details}
            return {"basis": "fitted", **predictor.details}
        return dict(predictor.details)

    def _bayes_at(self, floor: float) -> Bayes:
        return Bayes(self._pretraining, self.prompts, floor, self._settings.emission_noise)

    def _batch(self, rows: slice) -> Batch:
        return Batch(self.prompts.tokens[rows].astype(np.int64), self.prompts.example_length)

    def _resolve(self, predictor: Scored) -> Predictor:
        if predictor == "prompt_bayes":
            return PromptBayes(self.prompts.world, self.prompts, self._settings.emission_noise)
        if isinstance(predictor, str):
            if predictor not in EXACT_NAMES:
                guess = nearest(predictor, EXACT_NAMES)
                raise GincError(f"no exact predictor {predictor!r}; the nearest is {guess}")
            return self._bayes if predictor == "bayes" else self._truth
        return as_predictor(
            predictor, self._batch(slice(8)), self.positions, self.prompts.world.vocab_size
        )

    def _score_rows(
        self,
        predictors: list[Predictor],
        bases: _Bases,
        variants: dict[str, Bayes],
        rows: slice,
    ) -> Iterator[tuple[int, str, np.ndarray]]:
        """Each predictor's index with each of its metrics and their values (prompt, query)."""
        prompts, batch = self.prompts, self._batch(rows)
        concepts, labels = prompts.concepts[rows], prompts.labels[rows][:, self.n_examples]
        informed = replace(batch, latents=(concepts, prompts.start_properties[rows]))
        truth = self._truth.predict(informed, self.positions)
        bayes, bayes_posterior = self._bayes.infer(batch, self.positions)

        has_truth = prompts.condition != "reference-ood"  # many of its queries are impossible
        for index, predictor in enumerate(predictors):
            posterior = None
            if predictor is self._truth:
                guess = truth
            elif predictor is self._bayes:
                guess, posterior = bayes, bayes_posterior
            elif isinstance(predictor, Inference):
                guess, posterior = predictor.infer(batch, self.positions)
            else:
                guess = ask(predictor, batch, self.positions, prompts.world.vocab_size)
            answers = most_probable(guess)
            scores = {"accuracy": answers == labels}
            if has_truth:
                scores["regret"] = metrics.regret(truth, labels, answers)
                scores["cross_entropy"] = metrics.cross_entropy(truth, guess)
            if has_truth or predictor is not self._truth:
                scores["kl_to_bayes"] = metrics.divergence(bayes, guess)
            else:
                scores["impossible_share"] = np.isnan(truth[..., 0])
            if posterior is not None and isinstance(predictor, Inference):
                is_pool = predictor is self._bayes and self._pretraining.corpus.fresh_concepts
                is_seen = prompts.condition == "gold" and not is_pool  # or else it has no place
                scores |= metrics.concentration(posterior, concepts if is_seen else None)
                scores["impossible_share"] = predictor.impossible(batch, self.positions)
            elif self._is_read_out(predictor):
                if index not in bases:
                    bases[index] = self._basis(predictor, guess)
                scores |= self._read_out(predictor, bases[index], rows.start, guess)
            if predictor is self._bayes:
                for metric, variant in variants.items():
                    scores[metric] = most_probable(variant.predict(batch, self.positions)) == labels
            yield from ((index, metric, values) for metric, values in scores.items())

    @cached_property
    def _reader(self) -> ReadOut:
        return ReadOut(self._bayes.concepts, self.prompts.tokens, self.positions)

    def _is_read_out(self, predictor: Predictor) -> bool:
        is_wanted = self._settings.n_read_out_prompts > 0 and self.prompts.condition == "gold"
        is_exact = isinstance(predictor, Inference | TrueConcept)
        return is_wanted and not is_exact and can_read_out(self._pretraining)

    def _basis(self, predictor: Predictor, first_answers: np.ndarray) -> "Learner | None":
        """The learner against whose concepts its posterior is read, or None for the true ones."""
        fitted = fit_basis(predictor, self._pretraining, len(self.prompts))
        if fitted is None:
            return None
        # A predictor for prompts alone may also answer on documents, with nonsense.
        answers = first_answers[:_PROMPTS_TO_CHECK_BASIS]
        batch = self._batch(slice(len(answers)))
        fitted_residual, true_residual = (
            self._reader(predictor, batch, self.positions, answers, basis).residual.mean()
            for basis in (fitted, None)
        )
        return None if fitted_residual > true_residual + _WORSE_RESIDUAL else fitted

    def _read_out(
        self, predictor: Predictor, basis: "Learner | None", first: int, guess: np.ndarray
    ) -> dict[str, np.ndarray]:
        """For those of the prompts from `first` on that are read out. Continuations leave fewer."""
        passes_each = 1 + 2 * self._reader.n_continuations
        limit = math.ceil(self._settings.n_read_out_prompts / passes_each)
        if first >= limit:
            return {}
        rows, guess = slice(first, min(first + len(guess), limit)), guess[: limit - first]
        reading = self._reader(predictor, self._batch(rows), self.positions, guess, basis)
        return reading.scores(self.prompts.concepts[rows])

    def labels(self, scores: Scores, query: int) -> dict[str, Any]:
        """The columns that say what `scores.values[:, query]` measured."""
        return {
            "predictor": scores.predictor.name,
            "condition": self.prompts.condition,
            "example_length": self.prompts.example_length,
            "n_examples": self.n_examples[query],
            "metric": scores.metric,
            "beyond_context": self.positions[query] >= (scores.predictor.trained_length or np.inf),
            **scores.details,
        }

    def _summarise(self, scores: Scores) -> Iterator[dict[str, Any]]:
        for query, estimate in enumerate(metrics.estimates(scores.values)):
            yield self.labels(scores, query) | estimate
