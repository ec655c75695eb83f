"""A mixture of HMMs with factored transitions: what every world is lowered to.

A state is an (outer, inner) pair, numbered outer-major. The outer chain is shared and each
component has its own inner chain, so 10,000 components of 100 states take 8 MB. An HMM with no
such structure has one outer state.
"""

from dataclasses import dataclass, replace

import numpy as np

from ginc import checks


@dataclass(frozen=True, eq=False)
class Mixture:
    prior: np.ndarray
    """(component,)"""
    start: np.ndarray
    """(component, state)"""
    outer_transitions: np.ndarray
    """(outer, outer)"""
    inner_transitions: np.ndarray
    """(component, inner, inner)"""
    emitted_tokens: np.ndarray
    """(state, choice): the tokens that each state can emit. A repeat must have probability 0."""
    emission_probabilities: np.ndarray
    """(component, state, choice)"""
    vocab_size: int
    noise: float = 0.0
    """The share of tokens that are uniform over the vocabulary, whatever the state."""
    tags: np.ndarray | None = None
    """(state,): with these, the posterior is over the next state's tag and not over components."""

    def component(self, index: int) -> "Mixture":
        own = slice(index, index + 1)
        return replace(
            self,
            prior=np.ones(1),
            start=self.start[own],
            inner_transitions=self.inner_transitions[own],
            emission_probabilities=self.emission_probabilities[own],
        )

    def merged(self, switch_rate: float = 0.0) -> "Mixture":
        """As one HMM, with each state tagged by the component that it came from.

        At each step the component is drawn again with `switch_rate`. It then takes that step from
        the state that the last one left.
        """
        n_components, n_inner, _ = self.inner_transitions.shape
        shape = (n_components, len(self.outer_transitions), n_inner)
        checks.fits_in_memory(
            "the chain that switches between all concepts",
            10 * 8 * (n_components * n_inner) ** 2,  # the filter pads it to 8 lanes
            "use fewer concepts",
        )

        def by_state(array: np.ndarray) -> np.ndarray:
            """(component, state, ...) to (state of the whole, ...)."""
            return array.reshape(*shape, -1).swapaxes(0, 1).reshape(-1, *array.shape[2:])

        switches = (1 - switch_rate) * np.eye(n_components) + switch_rate * self.prior
        inner = np.einsum("cd,dpq->cpdq", switches, self.inner_transitions)
        emitted = np.broadcast_to(self.emitted_tokens, self.emission_probabilities.shape)
        return replace(
            self,
            prior=np.ones(1),
            start=by_state(self.prior[:, None] * self.start)[None],
            inner_transitions=inner.reshape(1, n_components * n_inner, -1),
            emitted_tokens=by_state(emitted),
            emission_probabilities=by_state(self.emission_probabilities)[None],
            tags=by_state(np.indices(self.start.shape)[0]),
        )

    def emissions(self, component: int) -> np.ndarray:
        """(state, token), without the noise."""
        dense = np.zeros((len(self.emitted_tokens), self.vocab_size))
        states = np.arange(len(dense))[:, None]
        np.add.at(dense, (states, self.emitted_tokens), self.emission_probabilities[component])
        return dense

    def token_shares(self) -> np.ndarray:
        """(token,): the law of the first token."""
        emitted = np.einsum("c,cs,csk->sk", self.prior, self.start, self.emission_probabilities)
        shares = np.bincount(self.emitted_tokens.ravel(), emitted.ravel(), self.vocab_size)
        return (1 - self.noise) * shares + self.noise / self.vocab_size

    def windows(self, n_offsets: int, stride: int = 1) -> "Mixture":
        """The law of a window cut from a walk at a uniform one of offsets 0, stride, 2 stride, ...

        Only the start changes: it becomes the mean of the state's law at those offsets.
        """
        outer = np.linalg.matrix_power(self.outer_transitions, stride)
        inner = np.linalg.matrix_power(self.inner_transitions, stride)
        # By doubling: `block` sums the laws at the first 2^k offsets, and the chains take 2^k
        # strides. Each set bit of n_offsets puts that block in front of what is summed so far.
        block = self.start.reshape(len(self.prior), len(outer), -1)
        total = np.zeros_like(block)
        for bit in range(n_offsets.bit_length()):
            if n_offsets >> bit & 1:
                total = block + outer.T @ total @ inner
            block = block + outer.T @ block @ inner
            outer, inner = outer @ outer, inner @ inner
        start = total.reshape(self.start.shape)
        return replace(self, start=start / start.sum(axis=1, keepdims=True))
