"""Distance, order, switching and the shape of the curve: the measures taken on prompts."""

import numpy as np

from ginc.config.schema import Config
from ginc.data.prompts import join_examples, query_positions, sample_prompts
from ginc.data.world import World
from ginc.evaluation import metrics
from ginc.evaluation.exact import PromptBayes, TrueConcept
from ginc.evaluation.nearest.learner import Learner
from ginc.evaluation.predictor import Batch, Predictor, as_predictor, ask
from ginc.evaluation.read_out import ReadOut
from ginc.hmm import keys
from ginc.studies.bayes.curves import LAWS, held_out_errors, relative_errors, rises
from ginc.studies.bayes.on_documents import distances
from ginc.studies.bayes.verdicts import N_BLOCKS, Block, Key, Measured, Values
from ginc.studies.windows import Windows

_MOST_EXAMPLES, _SHOWN, _AFTER_SWITCH = 24, 4, 8


def example_length(config: Config) -> int:
    """The shortest above 2, where examples matter most."""
    lengths = config.prompts.example_lengths
    return next((each for each in lengths if each > 2), lengths[0])


def queries_in_context(model: Predictor, config: Config) -> np.ndarray:
    """The positions of the queries that the model can read and was trained to. None if too few."""
    queries = query_positions(np.arange(_MOST_EXAMPLES + 1), example_length(config))
    queries = queries[queries < min(filter(None, (model.trained_length, model.max_length, np.inf)))]
    return queries if len(queries) > _SHOWN + _AFTER_SWITCH else queries[:0]


class OnPrompts:
    def __init__(
        self, windows: Windows, basis: Learner, world: World, config: Config, size: int
    ) -> None:
        self._basis = basis
        self._length, self._size, self._seed = example_length(config), size, config.prompts.seed
        self._queries = queries_in_context(windows.subject, config)
        most = len(self._queries) - 1
        prompts = sample_prompts(world, size * N_BLOCKS, most, self._length, self._seed)
        self._prompts, self._examples = prompts, prompts.examples().astype(np.int64)
        self._bayes = windows.bayes_on(prompts)
        self._others = [
            TrueConcept(prompts.world),
            PromptBayes(prompts.world, prompts, config.eval.emission_noise),
        ]
        self._model: Predictor = self._bayes
        if windows.subject is not windows.bayes:
            sample, vocab_size = self._batch(self._examples), prompts.world.vocab_size
            self._model = as_predictor(windows.subject, sample, self._queries, vocab_size)
        self._read_out = ReadOut(self._bayes.concepts, prompts.tokens, self._queries)

    def measure(self) -> Measured:
        measured = Measured.collect(map(self._block, range(N_BLOCKS)))
        counts = range(len(self._queries))
        model_curves, exact_curves = (
            np.stack([side[Key("output_probability", count)] for count in counts], axis=1)
            for side in (measured.model, measured.exact)
        )
        measured.model[Key("curve_error")] = relative_errors(model_curves, exact_curves)
        measured.exact[Key("curve_error")] = np.zeros(N_BLOCKS)
        if not rises(exact_curves):
            measured.withheld[Key("curve_error")] = "not identifiable"
        if not (rises(model_curves) and rises(exact_curves)):  # every law fits a flat curve
            measured.withheld[Key("bayesian_law_error")] = "not identifiable"
        for side, curves in ((measured.model, model_curves), (measured.exact, exact_curves)):
            for name, law in LAWS.items():
                fitted, side[Key(f"{name}_law_error")] = held_out_errors(law, curves)
                side |= {Key("output_probability", n, name): fitted[n : n + 1] for n in counts}
        measured.columns = {"example_length": self._length, **self._bayes.details}
        if any(self._bayes.details.values()):  # with a floor or noise it is not the true posterior
            measured.withheld = dict.fromkeys(measured.tests, "not tested")
        return measured

    def _batch(self, examples: np.ndarray) -> Batch:
        return Batch(join_examples(examples), self._length)

    def _ask(self, predictor: Predictor, batch: Batch, positions: np.ndarray) -> np.ndarray:
        return ask(predictor, batch, positions, self._prompts.world.vocab_size)

    def _block(self, block: int) -> Block:
        rows = slice(block * self._size, (block + 1) * self._size)
        examples, concepts = self._examples[rows], self._prompts.concepts[rows]
        batch, at = self._batch(examples), self._queries[[_SHOWN]]
        informed = Batch(
            batch.tokens, self._length, (concepts, self._prompts.start_properties[rows])
        )
        truth, evidence_alone = (each.predict(informed, self._queries) for each in self._others)
        exact = self._ask(self._bayes, batch, self._queries)
        chances = keys.split(keys.stream("orders", self._seed, block), self._size * _SHOWN)
        order = np.c_[chances.reshape(-1, _SHOWN).argsort(axis=1), np.full(self._size, _SHOWN)]
        shuffled = self._batch(np.take_along_axis(examples, order[..., None], axis=1))

        def measures(predictor: Predictor) -> tuple[Values, np.ndarray]:
            """Also how far shuffling moves its output, (prompt, 1)."""
            guess = self._ask(predictor, batch, self._queries)
            shown = guess[:, [_SHOWN]]
            values = distances(shown, exact[:, [_SHOWN]], batch, at, "prompts")
            for name, other in (("true_concept", truth), ("prompt_bayes", evidence_alone)):
                gap = metrics.divergence(other[:, [_SHOWN]], shown)
                values[Key(f"kl_to_{name}", variant="prompts")] = gap.mean()
            moved = np.exp(self._ask(predictor, shuffled, at)) - np.exp(shown)
            sensitivity = np.abs(moved).sum(axis=-1) / 2
            values[Key("order_sensitivity")] = sensitivity.mean()
            curve = np.exp(truth + guess[..., : truth.shape[-1]]).sum(axis=-1).mean(axis=0)
            values |= {Key("output_probability", n): value for n, value in enumerate(curve)}
            return values, sensitivity

        of_model, model_sensitivity = measures(self._model)
        of_bayes, bayes_sensitivity = measures(self._bayes)
        # Prompt by prompt, so that too much change on one cannot make up for too little on another.
        of_model[Key("order_error")] = np.abs(model_sensitivity - bayes_sensitivity).mean()
        of_bayes[Key("order_error")] = 0.0
        switched = self._switch(examples, concepts)
        return Block(of_model | switched.model, of_bayes | switched.exact)

    def _switch(self, examples: np.ndarray, concepts: np.ndarray) -> Block:
        """Each prompt starts with the examples of the nearest earlier one of another concept."""
        rows = np.arange(len(concepts))
        earlier = (rows[:, None] - rows) % len(rows)
        donors = earlier[rows, (concepts[earlier] != concepts[:, None]).argmax(axis=1)]
        if (donors == rows).any():  # the block has one concept
            return Block({}, {})
        last = _SHOWN + _AFTER_SWITCH + 1
        batch = self._batch(np.hstack([examples[donors, :_SHOWN], examples[:, _SHOWN:last]]))
        positions = self._queries[_SHOWN:last]
        guess = self._ask(self._model, batch, positions)

        def masses(weights: np.ndarray) -> Values:
            return {
                Key(metric, count): mass
                for metric, which in (
                    ("new_concept_mass", concepts),
                    ("old_concept_mass", concepts[donors]),
                )
                for count, mass in enumerate(weights[rows, :, which].mean(axis=0))
            }

        exact, posterior = self._bayes.infer(batch, positions)
        # `bayes` has the true concepts, and on prompts a floor that a fit on documents cannot see.
        basis = None if self._model is self._bayes else self._basis
        reading = self._read_out(self._model, batch, positions, guess, basis)
        distance = Key("kl_after_switch")
        own = masses(reading.unbiased_weights) | {distance: metrics.divergence(exact, guess).mean()}
        return Block(own, masses(posterior) | {distance: 0.0})
