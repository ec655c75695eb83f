"""What a world's documents imply about any tokens."""

from functools import partial
from typing import Any

from ginc import checks
from ginc.bayes.ragged import filter_groups, group_by_length, requested_positions
from ginc.data.world import World
from ginc.errors import GincError
from ginc.hmm.beliefs import Beliefs
from ginc.hmm.filter import Filter
from ginc.progress import working


def infer(
    world: World,
    tokens: Any,
    *,
    positions: Any = None,
    concept_posterior: bool = True,
    next_token: bool = True,
    emission_noise: float = 0.0,
) -> Beliefs:
    """Read token sequences as documents of a world, exactly and in float64.

    Args:
        world: The concepts, and the prior over them.
        tokens: Ids (sequence, position) in a list, a NumPy array or a torch tensor. One flat
            sequence counts as a batch of one. Sequences of different lengths may come in a list,
            or in a masked array whose mask covers the padding at the end of each row.
        positions: Where to report, as a number, a list or a slice; by default everywhere.
            A negative position counts from each sequence's own end.
        concept_posterior: Whether to report p(concept | tokens so far).
        next_token: Whether to report p(next token | tokens so far).
        emission_noise: The share of tokens taken to be uniform, so that any are possible.

    Returns:
        The beliefs, as (sequence, position asked for, ...). Where a sequence is too short to have
        a position, its distributions are NaN and `possible` is False.

    Raises:
        GincError: If an id or a position is out of range, or the result would not fit in memory.
    """
    groups = group_by_length(tokens, world.vocab_size)
    if not 0 <= emission_noise <= 1:
        raise GincError(f"emission_noise should be from 0 to 1, not {emission_noise}")
    positions = requested_positions(positions, max(group.length for group in groups))
    n_sequences = sum(len(group.rows) for group in groups)
    if isinstance(positions, slice):
        n_positions = max(len(range(group.length)[positions]) for group in groups)
    else:
        n_positions = len(positions)
    width = concept_posterior * world.n_concepts + next_token * world.vocab_size
    checks.fits_in_memory(
        "these beliefs",
        n_sequences * n_positions * (8 * width + 1),
        "ask for less with positions=, next_token=False or concept_posterior=False",
    )
    with working("inferring"):
        read = partial(
            Filter(world.document_law(), emission_noise),
            concept_posterior=concept_posterior,
            next_token=next_token,
        )
        return filter_groups(read, groups, positions, (n_sequences, n_positions))
