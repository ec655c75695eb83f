"""Tell from its prompts which condition an `ood_` file holds.

In the reference, such examples have uniform properties and follow no concept (`reference-ood`).
Some forks put real walks of the unseen concepts under the same file name (`unseen`).
"""

import numpy as np

from ginc.data.ginc_world import GincWorld
from ginc.data.prompts import separator_positions
from ginc.data.reference.ablations import BEYOND_CHANCE
from ginc.hmm.filter import Filter
from ginc.hmm.mixture import Mixture


def plausible_conditions(
    world: GincWorld, batches: list[tuple[np.ndarray, np.ndarray]], example_length: int
) -> list[str]:
    """Compare the likelihoods of a file's prompts under the two conditions.

    Args:
        world: The dataset's world, with its unseen concepts.
        batches: For each number of examples, the tokens (prompt, position) and the unseen concept
            that labels each prompt (prompt,).
        example_length: The tokens in one example.

    Returns:
        The condition that the tokens show. If they are too few to tell, it returns both, with the
        reference's first, and the labels have to decide.
    """

    def log_likelihoods(law: Mixture, tokens: np.ndarray) -> np.ndarray:
        separators = separator_positions(tokens.shape[1], example_length)
        return Filter(law)(tokens, np.arange(0), separators=separators).log_likelihood

    unseen, scrambled = world.unseen(), world.scrambled_mixture()
    starts = np.arange(1, world.n_properties)
    as_walks: list[float] = []
    as_scrambled: list[float] = []
    for tokens, concepts in batches:
        for concept in np.unique(concepts):
            walks = unseen.example_mixture(np.full(len(starts), concept), starts)
            as_walks.extend(log_likelihoods(walks, tokens[concepts == concept]))
            as_scrambled.extend(log_likelihoods(scrambled, tokens[concepts == concept]))
    table = np.array([as_walks, as_scrambled])
    is_possible = np.isfinite(table)

    # Impossible prompts are counted and not summed, so one damaged line cannot turn the decision.
    n_walks, n_scrambled = is_possible.sum(axis=1)
    if n_walks != n_scrambled:
        return ["unseen" if n_walks > n_scrambled else "reference-ood"]
    of_walks, of_scrambled = table[:, is_possible.all(axis=0)].sum(axis=1)
    if abs(of_walks - of_scrambled) > -np.log(BEYOND_CHANCE):
        return ["unseen" if of_walks > of_scrambled else "reference-ood"]
    return ["reference-ood", "unseen"]
