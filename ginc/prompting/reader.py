"""Put demonstrations to a predictor, and count what that costs."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from ginc import checks
from ginc.config.schema import Config
from ginc.data.ginc_world import GincWorld
from ginc.errors import GincError
from ginc.evaluation.exact import Bayes, PromptBayes
from ginc.evaluation.predictor import Batch, Predictor, ask_branches, check_length, join_branches
from ginc.prompting.demonstrations import Demonstrations, join
from ginc.prompting.scores import Scores

_NUMBERS_AT_ONCE = 2**22
_LEAST = -700.0  # stands for the logarithm of 0 where answers are compared by their ratios


class Reader:
    """An exact predictor, given by name, takes noise for any request that it finds impossible."""

    def __init__(
        self, predictor: Predictor | str, world: GincWorld, pretraining: GincWorld, config: Config
    ) -> None:
        if isinstance(predictor, str) and predictor not in ("bayes", "prompt_bayes"):
            raise GincError(f"this study takes bayes or prompt_bayes by name, and not {predictor}")
        self._predictor, self._world, self._pretraining = predictor, world, pretraining
        self._settings, self._length = config.eval, config.study.example_length
        self.name = predictor if isinstance(predictor, str) else predictor.name
        self.n_passes = 0
        """Sequences read, whether or not they shared their beginnings."""
        self.details: dict[str, Any] = {}
        """What the last request assumed, as columns of results."""

    def can_read(self, shown: Demonstrations, channel: bool = False) -> bool:
        is_ordinary = shown.is_ordinary(self._length) and not channel
        return is_ordinary or self._predictor != "prompt_bayes"

    def answers(self, shown: Demonstrations) -> np.ndarray:
        """(prompt, query, answer): log-probabilities, by the answers' own ids."""
        return self.scores(shown).whole()

    def scores(self, shown: Demonstrations) -> Scores:
        """What `answers` gives, a few prompts at a time, for vocabularies of any size."""
        n_queries, queries = shown.queries.shape[1], shown.queries
        if shown.content_free is not None:
            queries = np.concatenate([queries, shown.content_free], axis=1)
        by_token = self._read(shown.stems(), join(queries, shown.marker), shown.example_length)
        if shown.names is None and shown.content_free is None:
            return by_token.then(lambda _, piece: piece[:, :, 0])
        all_names = self._names(shown)

        def by_answer(rows: slice, piece: np.ndarray) -> np.ndarray:
            named_answers = np.flatnonzero((all_names[rows] >= 0).any(axis=0))
            names = all_names[rows][:, None, named_answers]
            named = np.maximum(np.take_along_axis(piece[:, :, 0], names, axis=2), _LEAST)
            named, content_free = np.split(named, [n_queries], axis=1)
            if shown.content_free is not None:
                named = named - logsumexp(content_free, axis=1, keepdims=True)
            logits = np.full((len(piece), n_queries, all_names.shape[1]), -np.inf)
            logits[..., named_answers] = np.where(names >= 0, named, -np.inf)
            return log_softmax(logits, axis=2)

        return by_token.then(by_answer)

    def channel_answers(self, shown: Demonstrations) -> np.ndarray:
        """What `answers` gives, from the probability of the query's input after each output."""
        return self.channel_scores(shown).whole()

    def channel_scores(self, shown: Demonstrations) -> Scores:
        """What `channel_answers` gives, a few prompts at a time."""
        labels, n_tokens = self._world.label_space, self._world.vocab_size
        n_prompts, n_queries, width = shown.queries.shape
        names = self._names(shown)[:, labels].repeat(n_queries, axis=0)
        apart = replace(shown, names=None).apart()
        whole = join(np.maximum(names, 0)[..., None], apart.marker, apart.queries)
        by_position = self._read(
            apart.stems(channel=True), whole[..., :-1], apart.example_length, whole[..., -width:]
        ).whole()
        by_label = np.where(names >= 0, np.maximum(by_position, _LEAST).sum(axis=2), -np.inf)
        by_label = by_label.reshape(n_prompts, n_queries, -1)

        def by_answer(rows: slice) -> np.ndarray:
            logits = np.full((*by_label[rows].shape[:2], n_tokens), -np.inf)
            logits[..., labels] = by_label[rows]
            return log_softmax(logits, axis=2)

        return Scores(n_prompts, max(1, _NUMBERS_AT_ONCE // (n_queries * n_tokens)), by_answer)

    def log_likelihoods(self, shown: Demonstrations, outputs: np.ndarray) -> np.ndarray:
        """(prompt, query): of these outputs, as they are."""
        queries = join(shown.queries, shown.marker)
        scores = self._read(shown.stems(), queries, shown.example_length, outputs[..., None])
        return np.maximum(scores.whole()[..., 0], _LEAST)

    def generate(
        self, tokens: np.ndarray, count: int, random: np.random.Generator, temperature: float = 1
    ) -> np.ndarray:
        """(sequence, count): what it says after the beginnings (sequence, position) of prompts."""

        def sample(piece: np.ndarray) -> np.ndarray:
            logits = piece[:, 0, 0, : self._world.vocab_size] / temperature
            return (logits + random.gumbel(size=logits.shape)).argmax(axis=1)

        for _ in range(count):
            scores = self._read(tokens[:, :-1], tokens[:, None, -1:], self._length)
            tokens = np.c_[tokens, scores.reduce(sample)]
        return tokens[:, -count:]

    def _names(self, shown: Demonstrations) -> np.ndarray:
        names = shown.names
        if names is None:
            names = np.full(self._world.vocab_size, -1)
            names[self._world.label_space] = self._world.label_space
        return np.broadcast_to(names, (len(shown), names.shape[-1]))

    def _read(
        self,
        stems: np.ndarray,
        branches: np.ndarray,
        example_length: int,
        targets: np.ndarray | None = None,
    ) -> Scores:
        """(prompt, branch, 1, token) at each branch's end; or of `targets`, its last positions'."""
        n_tokens, (n_prompts, n_branches, length) = self._world.vocab_size, branches.shape
        for tokens in (stems, branches.reshape(n_prompts, -1)):  # a user's method made them
            checks.token_array(tokens, n_tokens)
        total = stems.shape[1] + length
        size = 8 * n_prompts * n_branches * total
        checks.fits_in_memory("this study", size, "lower study.n_prompts")
        predictor = self._for(stems, branches, example_length)
        check_length(predictor, total, "study.example_length, study.n_examples or study.n_shown")
        self.n_passes += n_prompts * n_branches
        is_beyond = total > (predictor.trained_length or np.inf)
        self.details = {"predictor": self.name, "beyond_context": is_beyond, **predictor.details}

        positions = np.arange(length - (1 if targets is None else targets.shape[2]), length)
        at_once = max(1, _NUMBERS_AT_ONCE // (n_branches * (total + length * n_tokens)))

        def compute(rows: slice) -> np.ndarray:
            batch = Batch(stems[rows], example_length)
            piece = ask_branches(predictor, batch, branches[rows], positions, n_tokens)
            if targets is None:
                return piece
            return np.take_along_axis(piece, targets[rows, ..., None], axis=3)[..., 0]

        return Scores(n_prompts, at_once, compute)

    def _for(self, stems: np.ndarray, branches: np.ndarray, example_length: int) -> Predictor:
        if not isinstance(self._predictor, str):
            return self._predictor
        whole, settings = Batch(join_branches(stems, branches), example_length), self._settings
        if self._predictor == "bayes":
            return Bayes(self._pretraining, whole, settings.bayes_floor, settings.emission_noise)
        return PromptBayes(self._world, whole, settings.emission_noise)
