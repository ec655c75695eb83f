"""Exact inference on prompts whose outputs precede their inputs.

Finished examples are filtered with their outputs back in place. In the unfinished one, the belief
about the next state is weighed by the chance that the walk goes on from there to its known output.
"""

from dataclasses import replace

import numpy as np

from ginc import checks
from ginc.data.ginc_world import GincWorld
from ginc.hmm.beliefs import Beliefs, blend
from ginc.hmm.filter import Filter


class ChannelFilter:
    """Called as a `Filter` is, at one position or more. It leaves the delimiters to its caller."""

    def __init__(self, world: GincWorld, example_length: int, emission_noise: float) -> None:
        size = 8 * world.n_concepts * example_length * world.n_states * world.vocab_size
        checks.fits_in_memory("bayes for channel prompts", size, "set corpus.prompt_format=direct")
        self._length, self._prior, self._concepts = example_length, world.prior, {}
        starts = np.arange(1, world.n_properties)
        for concept in np.flatnonzero(world.prior):
            law = world.example_mixture(np.full(len(starts), concept), starts)
            ahead = [(1 - emission_noise) * law.emissions(0) + emission_noise / world.vocab_size]
            chains = law.outer_transitions, law.inner_transitions[0]
            while len(ahead) < example_length:  # (steps, state, token): what comes so much later
                later = ahead[-1].reshape(len(chains[0]), len(chains[1]), -1)
                earlier = np.einsum("ef,pq,fqv->epv", *chains, later, optimize=True)
                ahead.append(earlier.reshape(ahead[0].shape))
            by_state = Filter(replace(law, tags=np.arange(world.memory.size)), emission_noise)
            self._concepts[concept] = by_state, np.array(ahead)

    def __call__(
        self,
        tokens: np.ndarray,
        positions: np.ndarray,
        *,
        concept_posterior: bool = False,
        next_token: bool = False,
        **_: object,
    ) -> Beliefs:
        length, period = self._length, self._length + 1
        examples = np.pad(tokens, ((0, 0), (0, -tokens.shape[1] % period)))
        examples = examples.reshape(len(tokens), -(-tokens.shape[1] // period), period)
        # A separator leads, so that there is a position before the first input.
        direct = examples[..., [*range(1, length), 0, length]].reshape(
            len(tokens), examples.shape[1] * period
        )
        direct, separators = (
            np.pad(direct, ((0, 0), (1, 0))),
            np.arange(0, direct.shape[1] + 1, period),
        )
        index, n_inputs = np.divmod(positions, period)
        is_between, outputs = n_inputs == length, examples[:, index, 0]
        parts = []
        for concept, (by_state, ahead) in self._concepts.items():
            read = by_state(
                direct,
                positions + is_between,
                concept_posterior=True,
                log_evidence=True,
                separators=separators,
            )
            assert read.concept_posterior is not None and read.log_evidence is not None
            reaching = np.where(is_between[:, None], 1, ahead[length - 1 - n_inputs, :, outputs])
            joint = np.nan_to_num(read.concept_posterior) * reaching
            mass = joint.sum(axis=2, keepdims=True)
            with np.errstate(divide="ignore", invalid="ignore"):
                evidence = np.log(self._prior[concept] * mass[..., 0]) + read.log_evidence
                following = (
                    np.where(is_between[:, None], joint @ ahead[-1], joint @ ahead[0]) / mass
                )
            own = np.arange(len(self._prior)) == concept
            laws = (own if concept_posterior else None, following if next_token else None)
            parts.append(Beliefs(evidence[:, -1], mass[..., 0] > 0, *laws, evidence))
        return blend(parts)
