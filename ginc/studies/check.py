"""What a world allows, before any training. docs/posterior.md defines each figure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ginc.bayes.sequences import approximation
from ginc.config.schema import Config
from ginc.data.documents import DocumentSource
from ginc.data.ginc_world import DELIMITER, GincWorld
from ginc.data.prompts import Prompts, prompt_length, sample_prompts
from ginc.data.world import World
from ginc.data.world_file import pretraining_world
from ginc.evaluation import metrics, results
from ginc.evaluation.exact import Bayes
from ginc.evaluation.scorer import Scorer
from ginc.hmm import keys
from ginc.hmm.filter import Filter
from ginc.hmm.mixture import Mixture
from ginc.hmm.sampler import Sampler

MOST_PAIRED = 12
"""What compares concepts in pairs takes only the first so many."""
_TOKENS, _MOST_PROMPTS, _WALKS = 200_000, 1000, 400

Rows = Iterator[dict[str, Any]]


def check_world(world: World, config: Config) -> pd.DataFrame:
    pretraining = pretraining_world(world, config)
    n_offsets = max(1, config.corpus.document_length - config.train.context_length)
    concepts = world if config.corpus.fresh_concepts else pretraining
    documents = [
        *_losses(pretraining, n_offsets, config),
        *_frequencies(pretraining, config),
        *_divergences(concepts.document_mixture().windows(n_offsets), config),
    ]
    rows = [{"predictor": "bayes", "condition": results.DOCUMENTS} | row for row in documents]
    if isinstance(world, GincWorld):
        rows += _on_prompts(world, config)
    return results.table(rows)


def _mean(metric: str, values: np.ndarray, **columns: Any) -> dict[str, Any]:
    return {"metric": metric, **columns, **metrics.estimates(values[:, None])[0]}


def _log_likelihoods(
    mixture: Mixture, tokens: np.ndarray, emission_noise: float = 0.0
) -> np.ndarray:
    """(sequence, concept), for the concepts that are paired."""
    parts = map(mixture.component, range(min(len(mixture.prior), MOST_PAIRED)))
    found = [Filter(part, emission_noise)(tokens, np.arange(0)).log_likelihood for part in parts]
    return np.stack(found, axis=1)


def _walks(mixture: Mixture, concept: int, length: int, config: Config) -> np.ndarray:
    own = keys.split(keys.stream("check", config.prompts.seed, concept, length), _WALKS)[0]
    return Sampler(mixture.component(concept)).walk(np.zeros(_WALKS), own, length).tokens


def _losses(world: World, n_offsets: int, config: Config) -> Rows:
    """The least loss on a training window: of any model, and if it were told the concept."""
    length = config.train.context_length
    count = max(20, _TOKENS // length // (1 + world.n_concepts // 500))
    own = keys.split(keys.stream("check", config.prompts.seed), count)[0]
    documents = DocumentSource(world, n_offsets).draw(own, length + 1)
    reader = Filter(world.document_law(n_offsets))
    totals = []
    for tokens in (documents.tokens[:, :1], documents.tokens):
        beliefs = reader(tokens, np.array([tokens.shape[1] - 1]), concept_posterior=True)
        assert beliefs.concept_posterior is not None
        mass = beliefs.concept_posterior[np.arange(len(tokens)), 0, documents.concepts].clip(1e-300)
        totals.append(np.stack([beliefs.log_likelihood, beliefs.log_likelihood + np.log(mass)]))
    whole, told = (totals[0] - totals[1]) / length
    yield _mean("loss", whole, approximation=approximation(world, documents_alone=True))
    if world.as_documents().is_plain:
        yield _mean("irreducible_loss", told)


def _frequencies(world: World, config: Config) -> Rows:
    """Each token's exact share of a document."""
    law = world.document_law(config.corpus.document_length)
    for token, share in enumerate(law.token_shares()):
        yield {"metric": "token_share", "level": token, "value": share}


def _divergences(law: Mixture, config: Config) -> Rows:
    """KL(concept || other) for each token of a window; infinite if the other rules one out."""
    length = config.train.context_length
    for concept in range(min(len(law.prior), MOST_PAIRED)):
        likelihoods = _log_likelihoods(law, _walks(law, concept, length, config))
        for other, gaps in enumerate((likelihoods[:, [concept]] - likelihoods).T / length):
            yield _mean("concept_divergence", gaps, level=concept, variant=f"concept {other}")


def _on_prompts(world: GincWorld, config: Config) -> Rows:
    settings, pretraining = config.prompts, pretraining_world(world, config)
    count = min(
        settings.n_prompts, _MOST_PROMPTS, 50 + 20 * _MOST_PROMPTS // pretraining.n_concepts
    )
    exact = ["bayes", *["prompt_bayes"] * (config.eval.prompt_bayes and world.n_concepts <= 200)]
    for length in settings.example_lengths:
        prompts = sample_prompts(world, count, max(settings.n_examples), length, settings.seed)
        yield from Scorer(prompts, pretraining, config.eval, settings.n_examples).rows(exact)
        if world.n_concepts > 1 and pretraining.is_plain:  # as the paper's theory assumes
            labels = {"predictor": "bayes", "condition": "gold", "example_length": length}
            paired = world.prior * (np.arange(world.n_concepts) < MOST_PAIRED)
            if paired.any():
                few = world.with_prior(paired.tolist())
                prompts = sample_prompts(few, count, prompts.n_examples, length, settings.seed)
                yield from (labels | row for row in _rates(prompts, pretraining, config))
            yield from (labels | row for row in _distinguishability(pretraining, length, config))


def _rates(prompts: Prompts, pretraining: GincWorld, config: Config) -> Rows:
    """The paper's r_n of the strongest rival of each prompt's concept."""
    bayes = Bayes(pretraining, prompts, config.eval.bayes_floor, config.eval.emission_noise)
    for count in filter(None, config.prompts.n_examples):
        tokens = prompts.tokens[:, : prompt_length(count, prompts.example_length)]
        likelihoods = _log_likelihoods(bayes.mixture, tokens, bayes.emission_noise)
        is_true = np.arange(likelihoods.shape[1]) == prompts.concepts[:, None]
        gaps = np.where(is_true, -np.inf, likelihoods).max(axis=1) - likelihoods[is_true]
        yield _mean("rival_rate", gaps / count, n_examples=count, **bayes.details)


def _distinguishability(world: GincWorld, length: int, config: Config) -> Rows:
    """The two sides of the paper's Condition 1, for each concept as the true one."""
    documents, starts = world.document_mixture(), world.concepts.start
    # Into a delimiter state, from any state: a step of each chain, so extremes multiply.
    entities, into = world.entity_chains, world.concepts.property_transitions[..., DELIMITER]
    least_into = entities.min(axis=(1, 2)) * into.min(axis=1)
    most_into = entities.max(axis=(1, 2)) * into.max(axis=1)
    for concept in range(min(world.n_concepts, MOST_PAIRED)):
        weakest, properties = np.inf, np.arange(1, world.n_properties)
        even = world.with_prior([1.0] * world.n_concepts)
        examples = even.example_mixture(np.full(len(properties), concept), properties)
        for start in range(len(properties)):
            tokens = _walks(examples, start, length, config)
            own = _log_likelihoods(examples.component(start), tokens)
            signals = (own - _log_likelihoods(documents, tokens)).mean(axis=0)
            weakest = min(weakest, np.delete(signals, concept).min())
        least = (least_into[concept], starts[..., DELIMITER].min(), starts[concept].min())
        most = (np.delete(most_into, concept).max(), starts[..., DELIMITER].max(), 1)
        penalty = np.log(np.divide(most, least)) @ (2, 1, 1) if all(least) else np.inf
        for metric, value in (("signal", weakest), ("penalty", penalty)):
            yield {"metric": f"condition_1_{metric}", "level": concept, "value": value}
