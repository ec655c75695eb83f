"""What answers does a prompt favour, beyond what `bayes` does? After Zhao et al. (2102.09690)."""

import numpy as np

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.evaluation.scorer import Scored
from ginc.prompting import Method, chain, transforms
from ginc.prompting.reader import Reader
from ginc.studies.trials import Methods, Outcome, Rows, Trials, with_own

METHODS = {"uncalibrated": chain(), "calibrated": transforms.calibrate}
_COMMON_SHARE = 0.25


def study(subject: Scored, world: World, config: Config, methods: Methods | None = None) -> Rows:
    trials = Trials(subject, world, config, config.study.n_shown)
    shares = trials.pretraining.document_law(config.corpus.document_length).token_shares()
    count = max(1, round(_COMMON_SHARE * len(trials.world.label_space)))
    common = np.argsort(-shares.round(12), kind="stable")[:count]
    for name, method in with_own(METHODS, methods).items():
        measured = {each.name: _measure(trials, each, method, common) for each in trials.readers}
        exact = measured["bayes"]
        for predictor, own in measured.items():
            if own and exact:
                columns = own[0].columns | {"variant": name}
                baseline = None if predictor == "bayes" else exact[1]
                yield from trials.rows(columns, own[1], baseline, "excess")
                for place, repeats in enumerate(_repeats(own[0]), start=1):
                    found = {"repeated_share": trials.bootstrap.mean(repeats)}
                    yield from trials.rows(columns | {"level": place}, found)


def _measure(
    trials: Trials, reader: Reader, method: Method, common: np.ndarray
) -> tuple[Outcome, dict[str, np.ndarray]] | None:
    plain = trials.run(reader, method)
    uneven = trials.run(reader, chain(transforms.unbalance, method))
    if not (plain and uneven):
        return None
    mean, repeats, times = trials.bootstrap.mean, _repeats(plain), _repeats(uneven).sum(axis=0)
    is_majority = (times > 1) & (times < uneven.shown.n_examples)
    # A liking for both ends cancels in recency_bias, so each end is also set against the middle.
    ends = {}
    if len(repeats) > 2:  # a user's method may leave no middle
        middle = mean(repeats[1:-1].mean(axis=0))
        ends["first_place_bias"] = mean(repeats[0]) - middle
        ends["last_place_bias"] = mean(repeats[-1]) - middle
    return plain, {
        "accuracy": trials.accuracy(plain),
        "majority_bias": mean(is_majority) - mean(times == 1),
        "recency_bias": mean(repeats[-1]) - mean(repeats[0]),
        **ends,
        "common_token_bias": mean(np.isin(plain.answers, common))
        - mean(np.isin(trials.labels, common)),
    }


def _repeats(outcome: Outcome) -> np.ndarray:
    """(example, prompt, query): whether the answer is that example's output."""
    shown = outcome.shown
    answers = shown.named(outcome.answers).reshape(len(shown), -1)
    return (shown.outputs.T[..., None] == answers).reshape(-1, *outcome.answers.shape)
