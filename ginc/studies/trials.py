"""Try methods on one set of queries. This alone holds their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ginc.config.schema import Config
from ginc.data.ginc_world import with_entities
from ginc.data.prompts import most_probable, query_positions, sample_prompts, true_outputs
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.predictor import Batch, as_predictor
from ginc.evaluation.scorer import Scored, pretraining_of
from ginc.prompting import Demonstrations, Lab, Method
from ginc.prompting.reader import Reader
from ginc.prompting.scores import PieceFunction, Scores
from ginc.studies.resampling import Bootstrap

N_QUERIES = 4
_SPARE, _MOST_QUERIES, _USUAL_PROMPTS = 32, 50, 400
_MOST_SCORES_HELD = 2**22

Rows = Iterator[dict[str, Any]]
Methods = Mapping[str, Method]


def count_prompts(config: Config) -> int:
    return config.study.n_prompts or max(2, min(_USUAL_PROMPTS, config.prompts.n_prompts))


def with_own(methods: Methods, own: Methods | None) -> dict[str, Method]:
    """A study's methods, and then the user's."""
    for name, method in (own or {}).items():
        if name in methods or not callable(method):
            raise GincError(f"methods should map new names to functions, and {name!r} does not")
    return {**methods, **(own or {})}


@dataclass(frozen=True, eq=False)
class Outcome:
    """How one predictor answered the queries, after one method."""

    shown: Demonstrations
    source: np.ndarray | Scores
    """Log-probabilities (prompt of `shown`, query, answer): held whole, or computed at each use."""
    columns: dict[str, Any]
    n_passes: float = 0
    """That the method took for each prompt, before any query was answered."""
    n_prompts: int | None = None
    """Of the trials, where `shown` may have more: a method can give each query its own prompt."""

    def reduce(self, function: PieceFunction) -> np.ndarray:
        """(prompt, query, ...): apply a function to the log-probabilities, piece by piece."""
        if isinstance(self.source, Scores):
            values = self.source.then(function).whole()
        else:
            values = function(slice(None), self.source)
        return values.reshape(self.n_prompts or len(self.shown), -1, *values.shape[2:])

    @cached_property
    def scores(self) -> np.ndarray:
        """(prompt, query, answer): log-probabilities. With a large vocabulary, use `reduce`."""
        return self.reduce(lambda _, piece: piece)

    @cached_property
    def answers(self) -> np.ndarray:
        """(prompt, query). A tie goes to the lowest name: the answers' own ids would be a hint."""

        def choose(rows: slice, piece: np.ndarray) -> np.ndarray:
            if self.shown.names is None:
                return most_probable(piece)
            names = np.broadcast_to(self.shown.names, (len(self.shown), piece.shape[2]))
            order = names[rows].argsort(axis=1, kind="stable")
            places = most_probable(np.take_along_axis(piece, order[:, None], axis=2))
            return np.take_along_axis(order, places, axis=1)

        return self.reduce(choose)


class Trials:
    """Prompts, each with its task, examples and queries; and the subject with the exact predictors.

    `one_in` takes so many times fewer prompts than the settings ask for: the first ones.
    """

    def __init__(
        self,
        subject: Scored,
        world: World,
        config: Config,
        n_examples: int,
        n_queries: int = N_QUERIES,
        one_in: int = 1,
    ) -> None:
        self.world = world = with_entities(world, "this study")
        self.pretraining = with_entities(pretraining_of([subject], world), "this study")
        self.length, self._config, seed = config.study.example_length, config, config.prompts.seed
        count, first = max(2, count_prompts(config) // one_in), _MOST_QUERIES + _SPARE
        # Queries come first, so that they are the same however many examples there are.
        drawn = sample_prompts(world, count, first + n_examples, self.length, seed)
        examples = drawn.examples().astype(np.int64)
        queries = _fixed(examples[:, :n_queries, :-1])
        self.shown, self._spare = (
            Demonstrations(_fixed(own[..., :-1]), _fixed(own[..., -1]), queries)
            for own in (examples[:, first:-1], examples[:, _MOST_QUERIES:first])
        )
        self.labels, self.concepts = drawn.labels[:, :n_queries], drawn.concepts
        self._spare_labels = _fixed(drawn.labels[:, _MOST_QUERIES:first])
        self._start_properties = drawn.start_properties
        self.bootstrap = Bootstrap(count, seed)

        if not isinstance(subject, str):
            sample = Batch(drawn.cut(8, 2).tokens.astype(np.int64), self.length)
            positions = query_positions(np.arange(3), self.length)
            subject = as_predictor(subject, sample, positions, world.vocab_size)
        exact = ["bayes", *["prompt_bayes"] * config.eval.prompt_bayes]
        listed = [subject, *(name for name in exact if name != subject)]
        self.readers = [Reader(each, world, self.pretraining, config) for each in listed]
        if len({reader.name for reader in self.readers}) < len(listed):
            raise GincError(
                f"{self.readers[0].name} is the name of an exact predictor; rename yours"
            )

    @cached_property
    def truth(self) -> np.ndarray:
        """(prompt, query, token): the true concept's probabilities of each output."""
        found = np.empty((*self.labels.shape, self.world.vocab_size))
        latents = (self.concepts, self._start_properties)
        for rows, outputs in true_outputs(self.world, *latents, self.shown.queries):
            found[rows] = np.exp(outputs)
        return found

    def lab(self, reader: Reader) -> Lab:
        random = np.random.default_rng([self._config.prompts.seed, 1])
        return Lab(
            self.world,
            random,
            reader,
            (self._spare, self._spare_labels),
            self._config.study.n_shown,
        )

    def run(
        self, reader: Reader, method: Method, n_examples: int | None = None, channel: bool = False
    ) -> Outcome | None:
        """None where the predictor does not apply. No prompt is ever reused for fewer examples."""
        before = reader.n_passes
        given = self.shown if n_examples is None else self.shown.first(n_examples)
        shown = method(given, self.lab(reader))
        if not isinstance(shown, Demonstrations) or shown.queries[..., 0].size != self.labels.size:
            raise GincError("a method should return Demonstrations, with as many queries as it got")
        if not reader.can_read(shown, channel):
            return None
        n_passes = (reader.n_passes - before) / len(self.labels)
        scores = reader.channel_scores(shown) if channel else reader.scores(shown)
        columns = reader.details | {"example_length": self.length, "n_examples": shown.n_examples}
        is_small = self.labels.size * self.world.vocab_size <= _MOST_SCORES_HELD
        source = scores.whole() if is_small else scores
        return Outcome(shown, source, columns, n_passes, len(self.labels))

    def accuracy(self, outcome: Outcome) -> np.ndarray:
        return self.bootstrap.mean(outcome.answers == self.labels)

    def rows(
        self,
        columns: dict[str, Any],
        statistics: dict[str, np.ndarray],
        baseline: Mapping[str, np.ndarray] | None = None,
        suffix: str = "gain",
        among: np.ndarray | None = None,
    ) -> Rows:
        """A row for each statistic, and one for its paired difference from the baseline's.

        `among` (prompt, query) marks the queries that the statistics are of, if not all.
        """
        for metric, statistic in statistics.items():
            row = columns | {"metric": metric} | self.bootstrap.cells(statistic, among)
            if baseline is None or metric not in baseline:
                yield row
                continue
            yield row | {"reference": baseline[metric][0]}
            gain = self.bootstrap.cells(statistic - baseline[metric], among)
            yield columns | {"metric": f"{metric}_{suffix}"} | gain

    def compare(self, methods: Methods, metric: str = "accuracy") -> Rows:
        """Each method's accuracy, its gain over the first method, and its cost."""
        for reader in self.readers:
            baseline = None
            for name, method in methods.items():
                if outcome := self.run(reader, method):
                    columns = outcome.columns | {"variant": name}
                    found = {metric: self.accuracy(outcome)}
                    yield from self.rows(columns, found, baseline)
                    yield columns | {"metric": "forward_passes", "value": outcome.n_passes}
                    baseline = baseline or found


def _fixed(array: np.ndarray) -> np.ndarray:
    """Read-only, since every method gets the same; a copy, so the queries' outputs stay behind."""
    own = array.copy()
    own.flags.writeable = False
    return own
