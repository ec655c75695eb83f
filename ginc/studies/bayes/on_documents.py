"""Distance and calibration on documents, and the posterior beside the exact one."""

from collections.abc import Iterator

import numpy as np

from ginc.evaluation import metrics
from ginc.evaluation.baselines import Bigram, Unigram
from ginc.evaluation.nearest.learner import Learner
from ginc.evaluation.predictor import Batch, ask
from ginc.studies.bayes.verdicts import N_BLOCKS, Block, Key, Measured, Values
from ginc.studies.windows import Windows

LONGEST = 32
_READ_OUT = 4  # leading positions; later ones have little doubt left


def measure(windows: Windows, basis: Learner, block_size: int) -> Measured:
    return Measured.collect(_block(windows, basis, block_size, each) for each in range(N_BLOCKS))


def _block(windows: Windows, basis: Learner, size: int, block: int) -> Block:
    documents = windows.draw(size, "bayes", block)
    tokens, positions = documents.tokens, np.arange(windows.length)
    batch = Batch(tokens)
    exact = windows.bayes.predict(batch, positions)
    guess = windows.ask(windows.subject, tokens, positions)
    by_concept = windows.bayes.concepts.next_token(tokens, positions)
    with np.errstate(divide="ignore"):
        truth = np.log(by_concept[np.arange(size), :, documents.concepts])
    shared = {
        Key("irreducible_loss"): metrics.cross_entropy(truth, truth).mean(),
        Key("identification_loss"): metrics.divergence(truth, exact).mean(),
    }
    own, reference = (
        shared
        | distances(each, exact, batch, positions, "documents")
        | dict(_calibration(each, exact))
        for each in (guess, exact)
    )

    first = positions[:_READ_OUT]
    reading = windows.read_out(windows.subject, batch, first, guess[:, first], basis)
    # Beside Bayes' rule in its own world: beside the true posterior a wrong world looks like a
    # weak response to evidence.
    posterior = basis.with_bayes_rule().weights(tokens, first)
    own |= _pair_masses(reading.weights, posterior)
    reference |= _pair_masses(posterior, posterior)
    own[Key("read_out_residual")] = reading.residual.mean()
    reference[Key("read_out_residual")] = 0.0
    own[Key("special_token_share")] = np.exp(guess[..., exact.shape[-1] :]).sum(axis=-1).mean()
    return Block(own, reference)


def distances(
    guess: np.ndarray, exact: np.ndarray, batch: Batch, positions: np.ndarray, variant: str
) -> Values:
    """KL(bayes || guess), and KL(guess || baseline): a baseline allows every token."""
    n_tokens = exact.shape[-1]
    found = {Key("kl_to_bayes", variant=variant): metrics.divergence(exact, guess).mean()}
    for baseline in (Unigram(n_tokens), Bigram(n_tokens)):
        counted = ask(baseline, batch, positions, n_tokens)
        gap = metrics.divergence(guess[..., :n_tokens], counted)
        found[Key(f"kl_to_{baseline.name}", variant=variant)] = gap.mean()
    return found


def _calibration(guess: np.ndarray, exact: np.ndarray) -> Iterator[tuple[Key, float]]:
    """The exact chance of the top token stands in for whether it came, with less noise."""
    guess = guess[..., : exact.shape[-1]]
    top = guess.argmax(axis=-1, keepdims=True)
    confidence, chance = (np.exp(np.take_along_axis(each, top, -1)) for each in (guess, exact))
    yield Key("calibration_error"), np.abs(confidence - chance).mean()
    yield Key("overconfidence"), (confidence - chance).mean()
    tenths = np.minimum(10 * confidence, 9).astype(int)
    for tenth in np.unique(tenths):
        yield Key("confidence", tenth), confidence[tenths == tenth].mean()
        yield Key("confidence_error", tenth), np.abs(confidence - chance)[tenths == tenth].mean()
        yield Key("chance_right", tenth), chance[tenths == tenth].mean()


def _pair_masses(weights: np.ndarray, posterior: np.ndarray) -> Values:
    """Of the two concepts that `posterior` finds likeliest, the first one's share of `weights`.

    Means are by its log odds between the two, rounded.
    """
    pairs = np.sort(np.argsort(posterior, axis=-1)[..., -2:], axis=-1)
    own, exact = (np.take_along_axis(each, pairs, axis=-1) + 1e-12 for each in (weights, posterior))
    bins, shares = np.rint(np.log(exact[..., 0] / exact[..., 1])), own[..., 0] / own.sum(axis=-1)
    return {
        Key("pair_mass", at): shares[bins == at].mean() for at in np.unique(bins) if abs(at) <= 4
    }
