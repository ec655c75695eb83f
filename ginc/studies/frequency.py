"""Is it better at what pretraining showed more often? After Razeghi et al. (arXiv 2202.07206)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import rankdata

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.scorer import Scored
from ginc.prompting import chain
from ginc.studies.trials import Outcome, Rows, Trials

_BINS, _TOKENS_AT_ONCE = 10, 2**22
_LOG_TEMPERATURES = (-12.0, 12.0)
_LEAST_LOG_PROBABILITY = -30.0  # so that enough noise can bring up any token


def check_world(pretraining: World) -> None:
    if pretraining.corpus.fresh_concepts:
        raise GincError(
            "the frequency study counts concepts, and corpus.fresh_concepts repeats none"
        )


def study(subject: Scored, world: World, config: Config) -> Rows:
    trials = Trials(subject, world, config, config.study.n_shown)
    check_world(trials.pretraining)
    of_concepts, of_tokens = _shares(subject, trials.pretraining)
    with np.errstate(divide="ignore"):
        shares = {
            "concept": np.broadcast_to(of_concepts[trials.concepts, None], trials.labels.shape),
            "query tokens": np.exp(np.log(of_tokens[trials.shown.queries]).mean(axis=2)),
            "label": of_tokens[trials.labels],
        }
    for count in (0, config.study.n_shown):
        outcomes = {}
        for reader in trials.readers:
            outcome = trials.run(reader, chain(), count)
            assert outcome
            outcomes[reader.name] = outcome
        subject_outcome = outcomes[trials.readers[0].name]
        accuracy = np.mean(subject_outcome.answers == trials.labels)
        noisy = noisy_accuracy(outcomes["bayes"].scores, trials.labels, accuracy)
        for variant, share in shares.items():
            yield from _by_share(trials, outcomes, noisy, variant, share)


def _by_share(
    trials: Trials, outcomes: dict[str, Outcome], noisy: np.ndarray, variant: str, share: np.ndarray
) -> Rows:
    """Give each predictor's accuracy in bins of frequency, and the gap between the outer bins.

    Args:
        trials: The queries. Its first reader is the subject.
        outcomes: Each predictor's answers, by its name.
        noisy: (prompt, query), the accuracy of `bayes` with as many errors as the subject makes.
        variant: What was counted in pretraining.
        share: (prompt, query), its share there.
    """
    # By the middle rank, so that equal shares fall in one bin.
    bins = (_BINS * (rankdata(share.round(12)) - 1) // share.size).reshape(share.shape)
    masks, mean = [bins == index for index in np.unique(bins)], trials.bootstrap.mean

    def gap(is_right: np.ndarray) -> np.ndarray:
        return mean(is_right, masks[-1]) - mean(is_right, masks[0])

    bayes_is_right = outcomes["bayes"].answers == trials.labels
    exact_gap = {"accuracy_gap": gap(bayes_is_right)}
    for predictor, outcome in outcomes.items():
        is_right, columns = outcome.answers == trials.labels, outcome.columns | {"variant": variant}
        is_model = predictor == trials.readers[0].name and predictor != "bayes"
        for mask in masks:
            accuracies = {"accuracy": mean(is_right, mask)}
            if is_model:
                accuracies["noisy_bayes_accuracy"] = mean(noisy, mask)
            yield from trials.rows(columns | {"level": share[mask].mean()}, accuracies, among=mask)
        if len(masks) == 1:
            continue
        baseline = None if predictor == "bayes" else exact_gap
        yield from trials.rows(columns, {"accuracy_gap": gap(is_right)}, baseline, "excess")
        if is_model:
            # Errors that are blind to frequency may fall on near ties, or on any query alike.
            slipping = bayes_is_right * min(is_right.sum() / max(bayes_is_right.sum(), 1), 1)
            blind_gap = _nearest_blend(gap(noisy), gap(slipping), gap(is_right)[0])
            beyond_noise = {"accuracy_gap_over_noise": gap(is_right) - blind_gap}
            yield from trials.rows(columns | {"reference": blind_gap[0]}, beyond_noise)


def _nearest_blend(first: np.ndarray, second: np.ndarray, target: float) -> np.ndarray:
    """The weighted mean of two statistics (resample,) whose value is nearest to `target`."""
    if first[0] == second[0]:
        return first
    weight = np.clip((target - first[0]) / (second[0] - first[0]), 0, 1)
    return first + weight * (second - first)


def noisy_accuracy(scores: np.ndarray, labels: np.ndarray, target: float) -> np.ndarray:
    """Score a predictor after adding noise to its logits, enough to bring it down to `target`.

    `bayes` is right on nearly every query, so its gap cannot show that some bins hold more near
    ties than others. Noise knows nothing of frequency, and fails on just those. Under Gumbel
    noise of scale T a token wins with probability softmax(scores / T), so nothing is sampled.

    Args:
        scores: (prompt, query, token), log-probabilities.
        labels: (prompt, query).
        target: The mean accuracy to match. If no noise gives it, the nearer extreme is taken.

    Returns:
        (prompt, query): the chance that the noisy predictor is right.
    """
    scores = np.maximum(scores, _LEAST_LOG_PROBABILITY)

    def accuracy(log_temperature: float) -> np.ndarray:
        wins = softmax(scores / np.exp(log_temperature), axis=2)
        return np.take_along_axis(wins, labels[..., None], axis=2)[..., 0]

    coldest, hottest = _LOG_TEMPERATURES
    if accuracy(coldest).mean() <= target:
        return accuracy(coldest)
    if accuracy(hottest).mean() >= target:
        return accuracy(hottest)
    return accuracy(brentq(lambda at: accuracy(at).mean() - target, coldest, hottest, xtol=1e-4))


def _shares(subject: Scored, world: World) -> tuple[np.ndarray, np.ndarray]:
    """Of each concept and each token: counted in a fixed corpus, or else as its law expects."""
    open_corpus = getattr(subject, "corpus", None)
    if world.corpus.fresh or not open_corpus:
        return world.prior, world.document_law(world.corpus.document_length).token_shares()
    documents = open_corpus()
    tokens = documents.tokens.reshape(-1)
    pieces = np.array_split(tokens, 1 + tokens.size // _TOKENS_AT_ONCE)
    of_tokens = np.sum([np.bincount(each, minlength=world.vocab_size) for each in pieces], axis=0)
    of_concepts = np.bincount(documents.concepts, minlength=world.n_concepts) / len(documents)
    return world.prior if world.corpus.switch_rate else of_concepts, of_tokens / tokens.size
