"""Methods that keep `lab.n_shown` examples of a pool. See docs/demonstrations.md."""

from dataclasses import replace

import numpy as np

from ginc.data.ginc_world import DELIMITER
from ginc.prompting.demonstrations import Demonstrations, join
from ginc.prompting.lab import Lab, Method
from ginc.prompting.orderers import best
from ginc.prompting.retriever import retriever_scores

_VOTES, _DISCOUNT, _BUDGET_SHARE, _TOO_CONFIDENT = 10, 10.0, 0.25, 0.1
_BEAM, _SUBSTITUTIONS, _SHUFFLES, _ROUNDS = 4, 3, 1, 4


def at_random(pool: Demonstrations, lab: Lab) -> Demonstrations:
    return pool.take(lab.shuffles(len(pool), pool.n_examples)[:, : lab.n_shown])


def label_balanced(pool: Demonstrations, lab: Lab) -> Demonstrations:
    """No output twice until all have come once."""
    repeats = np.tril(pool.outputs[:, :, None] == pool.outputs[:, None], -1).sum(axis=2)
    ranked = np.argsort(repeats + lab.random.random(repeats.shape), axis=1)
    return pool.take(ranked[:, : lab.n_shown])


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(prompt, a, b): the cosine of inputs' counts of tokens, and of tokens at their places."""

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        anywhere = sum(
            (left == right[..., [place]]).sum(axis=-1) for place in range(left.shape[-1])
        )
        return anywhere + (left == right).sum(axis=-1)

    left, right = first[:, :, None], second[:, None]
    return product(left, right) / np.sqrt(product(left, left) * product(right, right))


def nearest(pool: Demonstrations, lab: Lab) -> Demonstrations:
    return _retrieve(pool, similarity(pool.queries, pool.inputs), lab)


def retriever(is_shared: bool) -> Method:
    """Trained on the model's scores: one for each prompt's task, or one for all."""

    def method(pool: Demonstrations, lab: Lab) -> Demonstrations:
        each = np.broadcast_to(np.arange(pool.n_examples)[:, None], (*pool.outputs.shape, 1))
        examples = join(pool.inputs, pool.outputs[..., None])
        arrays = (
            lab.spare(pool)[0].inputs,
            examples,
            lab.validation_scores(pool, each).mT,
            pool.queries,
        )
        groups = [slice(None)] if is_shared else [slice(i, i + 1) for i in range(len(pool))]
        scores = [retriever_scores(*(array[group] for array in arrays)) for group in groups]
        return _retrieve(pool, np.concatenate(scores), lab)

    return method


def _retrieve(pool: Demonstrations, scores: np.ndarray, lab: Lab) -> Demonstrations:
    """For each query, the best by `scores` (prompt, query, example), the very best last."""
    return pool.take(np.argsort(-scores, axis=2, kind="stable")[..., : lab.n_shown][..., ::-1])


def vote_k(pool: Demonstrations, lab: Lab) -> Demonstrations:
    """Choose a quarter of the pool to annotate, from its inputs; then retrieve from those."""
    count, rows = pool.n_examples, np.arange(len(pool))
    budget = max(lab.n_shown, int(_BUDGET_SHARE * count))
    alike = similarity(pool.inputs, pool.inputs) - 2 * np.eye(count)
    votes = np.argsort(-alike, axis=2, kind="stable").argsort(axis=2) < min(_VOTES, count - 1)
    is_chosen = np.zeros((len(pool), count), dtype=bool)

    def choose(is_allowed: np.ndarray) -> np.ndarray:
        """A voter counts less for each of its neighbours that is chosen."""
        weights = ~is_chosen * _DISCOUNT ** -(votes & is_chosen[:, None]).sum(axis=2)
        scores = np.einsum("pv,pvc->pc", weights, votes)
        chosen = np.where(is_allowed & ~is_chosen, scores, -1).argmax(axis=1)
        is_chosen[rows, chosen] = True
        return chosen

    first = np.stack([choose(~is_chosen) for _ in range(max(1, budget // 4))], axis=1)
    scores = lab.model.scores(pool.take(first).asking(pool.inputs))
    confidence = scores.reduce(lambda piece: piece.max(axis=2))
    ranks = np.where(is_chosen, np.inf, confidence).argsort(axis=1, kind="stable").argsort(axis=1)
    n_left = budget - first.shape[1]
    buckets = ranks * n_left // max(n_left, int((1 - _TOO_CONFIDENT) * (count - first.shape[1])))
    later = [choose(buckets == bucket) for bucket in range(n_left)]
    return nearest(pool.take(np.column_stack([first, *later])), lab)


def lens(pool: Demonstrations, lab: Lab) -> Demonstrations:
    """Keep the most informative examples, then search among them for one diverse set."""
    n_prompts, n_spare = lab.spare(pool)[1].shape
    alone = np.exp(lab.validation_scores(pool, np.empty((n_prompts, 1, 0), dtype=int)))
    kept = np.tile(np.arange(pool.n_examples), (n_prompts, 1))
    gains = np.empty((*kept.shape, 0))  # (prompt, candidate, spare example)
    # Half of the candidates go at each stage, and twice as many spare examples judge the rest.
    for n_judges in (n_spare // 4, n_spare // 2, n_spare):
        new = slice(gains.shape[2], n_judges)
        found = np.exp(lab.validation_scores(pool, kept[..., None], new)) - alone[..., new]
        gains = np.concatenate([gains, found], axis=2)
        if n_judges < n_spare:
            count, totals = max(2 * lab.n_shown, kept.shape[1] // 2), gains.sum(axis=2)
            kept, gains = best(kept, totals, count), best(gains, totals, count)
    pool = pool.take(kept)
    return pool.take(_diverse_search(pool, gains, lab))


def _diverse_search(pool: Demonstrations, gains: np.ndarray, lab: Lab) -> np.ndarray:
    """(prompt, example): a beam of sets, each changed by substitution or by shuffling."""
    directions = gains / np.maximum(np.linalg.norm(gains, axis=2, keepdims=True), 1e-300)
    alike, information = directions @ directions.mT, gains.sum(axis=2)
    rows = np.arange(len(pool))[:, None, None]

    def addition(sets: np.ndarray, barred: np.ndarray) -> np.ndarray:
        """(prompt, set, 1): the candidate that is informative, and unlike the set's members."""
        scores = information[:, None] - alike[rows, sets].sum(axis=2)
        np.put_along_axis(scores, barred, -np.inf, axis=2)
        return scores.argmax(axis=2)[..., None]

    beam = np.argsort(-information, axis=1, kind="stable")[:, :_BEAM, None]
    while beam.shape[2] < lab.n_shown:
        beam = np.concatenate([beam, addition(beam, beam)], axis=2)
    fitness = lab.validation_scores(pool, beam).mean(axis=2)
    for _ in range(_ROUNDS):
        changed = beam.repeat(_SUBSTITUTIONS, axis=1)
        places = lab.shuffles(*changed.shape)
        others = np.take_along_axis(changed, places[..., 1:], axis=2)
        np.put_along_axis(changed, places[..., :1], addition(others, changed), axis=2)
        shuffled = lab.random.permuted(beam.repeat(_SHUFFLES, axis=1), axis=2)
        new = np.concatenate([changed, shuffled], axis=1)
        beam = np.concatenate([beam, new], axis=1)
        fitness = np.c_[fitness, lab.validation_scores(pool, new).mean(axis=2)]
        beam, fitness = best(beam, fitness, _BEAM), best(fitness, fitness, _BEAM)
    return beam[:, 0]


def self_generated(pool: Demonstrations, lab: Lab) -> Demonstrations:
    """The model answers the query, and then writes more examples. The pool is not used."""
    shown = pool.apart()
    queries = shown.queries[:, 0]
    answered = join(queries, lab.model.generate(queries, 1, lab.random), (DELIMITER,))
    written = lab.model.generate(answered.repeat(lab.n_shown, 0), queries.shape[1] + 1, lab.random)
    examples = written.reshape(len(shown), lab.n_shown, -1)
    return replace(shown, inputs=examples[..., :-1], outputs=examples[..., -1])
