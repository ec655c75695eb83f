"""The learners around one true world, each given by a vector of unconstrained parameters."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ginc.bayes.concepts import RULED_OUT
from ginc.evaluation.nearest.learner import Learner
from ginc.hmm.mixture import Mixture

_STARTING_FLOOR = 1e-3  # the gradient of a square is 0 at 0, so no probability may start there
_MOST_SHARPNESS, _MOST_BACKGROUND = 4.0, 0.9  # past these a blur could not be undone
_SPARE_PRIOR, _SPARE_SHRINKAGE = 0.2, 0.7


class Family:
    """Turns parameters into a `Learner`.

    A distribution is stored as square roots. A step of a given length then changes the outputs by
    about the same KL in every direction, and a probability can reach 0. For the same reasons, a
    share is stored as the angle whose squared sine it is.
    """

    def __init__(self, truth: Mixture, has_free_emissions: bool) -> None:
        self._truth, self._has_free_emissions = truth, has_free_emissions
        emissions = _dense_emissions(truth)
        are_shared = (emissions == emissions[0]).all()
        self._true_emissions = torch.tensor(emissions[:1] if are_shared else emissions).float()
        self._distributions = tuple(self._laws(truth))
        self._shapes = {name: np.shape(group) for name, group in self._encode(truth).items()}
        self.true_parameters = self.shrunk(0.0)
        """The true world, very slightly smoothed, with Bayes' rule."""

    def _laws(self, world: Mixture) -> dict[str, np.ndarray]:
        """The distributions that are free."""
        names = ("prior", "start", "outer_transitions", "inner_transitions")
        laws = {name: getattr(world, name) for name in names}
        if self._has_free_emissions:
            laws["emissions"] = _dense_emissions(world)
        return laws

    def _encode(self, world: Mixture) -> dict[str, np.ndarray | float]:
        roots = {
            name: np.sqrt((1 - _STARTING_FLOOR) * law + _STARTING_FLOOR / law.shape[-1])
            for name, law in self._laws(world).items()
        }
        noise = np.clip(world.noise, _STARTING_FLOOR, 1 - _STARTING_FLOOR)
        return {
            **roots,
            "noise_angle": np.arcsin(np.sqrt(noise)),
            "background_angle": np.arcsin(np.sqrt(_STARTING_FLOOR)),
            "sharpening": 0.0,
            "slope": 1.0,
            "log_retention": 0.0,
        }

    def learner(self, parameters: Tensor) -> Learner:
        groups = self.groups(parameters)
        distributions = {"emissions": self._true_emissions}
        for name in self._distributions:
            squares = groups[name].square() + 1e-12
            distributions[name] = squares / squares.sum(dim=-1, keepdim=True)
        return Learner(
            **distributions,
            noise=RULED_OUT + groups["noise_angle"].sin().square(),
            slope=groups["slope"],
            retention=groups["log_retention"].exp(),
            sharpness=_MOST_SHARPNESS ** groups["sharpening"].tanh(),  # from 1/4 to 4
            background=_MOST_BACKGROUND * groups["background_angle"].sin().square(),
        )

    def groups(self, parameters: Tensor) -> dict[str, Tensor]:
        """Views of a (parameter,) vector, by name and in their own shapes."""
        pieces = parameters.split([math.prod(shape) for shape in self._shapes.values()])
        return {
            name: piece.view(shape)
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }

    def mask(self, *names: str) -> Tensor:
        """(parameter,): which belong to the named groups."""
        return torch.cat(
            [torch.full((math.prod(shape),), name in names) for name, shape in self._shapes.items()]
        )

    def shrunk(self, share: float) -> Tensor:
        """The parameters of a Bayesian whose concepts have moved so far towards their mean."""
        groups = self._encode(_shrunk(self._truth, share)).values()
        return torch.tensor(np.concatenate([np.ravel(group) for group in groups])).float()

    def with_spare_concepts(self) -> "Family":
        """A family with twice the concepts: the true ones, and then a vaguer copy of each."""
        truth, spare = self._truth, _shrunk(self._truth, _SPARE_SHRINKAGE)
        emitters = spare if self._has_free_emissions else truth
        doubled = replace(
            truth,
            prior=np.r_[(1 - _SPARE_PRIOR) * truth.prior, _SPARE_PRIOR * truth.prior],
            start=np.r_[truth.start, spare.start],
            inner_transitions=np.r_[truth.inner_transitions, spare.inner_transitions],
            emission_probabilities=np.r_[
                truth.emission_probabilities, emitters.emission_probabilities
            ],
        )
        return Family(doubled, self._has_free_emissions)

    def with_coupled_chains(self, most_transitions: int) -> "Family | None":
        """A wider family, in which a step may depend on the whole state and the token it emitted.

        In a GINC world a concept then has one chain over (entity, property) pairs, and in a mixture
        of HMMs one over (state, token) pairs.

        Returns:
            None if this family is such a one, or if that one has over `most_transitions` in all.
        """
        truth, (n_concepts, n_states) = self._truth, self._truth.start.shape
        if self._has_free_emissions:
            n_pairs, couple = n_states * truth.vocab_size, _over_states_and_tokens
        elif len(truth.outer_transitions) > 1:
            n_pairs, couple = n_states, _over_entities_and_properties
        else:
            return None
        if n_concepts * n_pairs**2 > most_transitions:
            return None
        return Family(couple(truth), has_free_emissions=False)


def _over_entities_and_properties(world: Mixture) -> Mixture:
    """The same law of sequences, with the two chains of a concept multiplied into one."""
    chains = [np.kron(world.outer_transitions, inner) for inner in world.inner_transitions]
    return replace(world, outer_transitions=np.ones((1, 1)), inner_transitions=np.stack(chains))


def _over_states_and_tokens(world: Mixture) -> Mixture:
    """The same law of sequences, from states that each emit one token. It has one outer state."""
    emissions = _dense_emissions(world)
    n_concepts, n_states, n_tokens = emissions.shape
    steps = np.einsum("cst,cty->csty", world.inner_transitions, emissions)
    return replace(
        world,
        start=(world.start[..., None] * emissions).reshape(n_concepts, -1),
        inner_transitions=steps.reshape(n_concepts, n_states, -1).repeat(n_tokens, axis=1),
        emitted_tokens=np.tile(np.arange(n_tokens), n_states)[:, None],
        emission_probabilities=np.ones((n_concepts, n_states * n_tokens, 1)),
    )


def _dense_emissions(world: Mixture) -> np.ndarray:
    """(concept, state, token)"""
    return np.stack([world.emissions(concept) for concept in range(len(world.prior))])


def _shrunk(world: Mixture, share: float) -> Mixture:
    def towards_mean(laws: np.ndarray) -> np.ndarray:
        return (1 - share) * laws + share * laws.mean(axis=0)

    return replace(
        world,
        start=towards_mean(world.start),
        inner_transitions=towards_mean(world.inner_transitions),
        emission_probabilities=towards_mean(world.emission_probabilities),
    )
