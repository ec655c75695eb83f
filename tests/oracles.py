"""Slow and obvious answers, from dense matrices, that share no code with ginc's filter."""

import itertools

import numpy as np

import ginc


def tiny_world(seed, **changes):
    settings = {"vocab_size": 4, "n_entities": 2, "n_properties": 3, "n_concepts": 2, "seed": seed}
    settings |= {"transition_temperature": 0.5, "start_temperature": 0.5, "entity_persistence": 0.5}
    return ginc.load_world({"world": settings | changes})


def dense(world, concept, noise=0.0):
    """Start (state,), transitions (state, state) and emissions (state, token)."""
    transitions = np.kron(world.entity_transitions, world.concepts.property_transitions[concept])
    emissions = (1 - noise) * np.eye(world.vocab_size)[world.memory.ravel()]
    return world.concepts.start[concept].ravel(), transitions, emissions + noise / world.vocab_size


def by_paths(start, transitions, emissions, tokens):
    """p(tokens), summed over every path of states."""
    paths = np.array(list(itertools.product(range(len(start)), repeat=len(tokens))))
    steps = transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    return (start[paths[:, 0]] * steps * emissions[paths, list(tokens)].prod(axis=1)).sum()


def document_joint(world, tokens, noise=0.0):
    """(concept,): p(concept, tokens)."""
    concepts = range(world.n_concepts)
    return world.prior * [by_paths(*dense(world, concept, noise), tokens) for concept in concepts]


def example_probability(world, concept, start_property, tokens, noise=0.0):
    start = np.zeros(world.memory.shape)
    start[:, start_property] = 1 / world.n_entities
    return by_paths(start.ravel(), *dense(world, concept, noise)[1:], tokens)


def prompt_joint(world, tokens, example_length, noise=0.0):
    """(concept,): p(concept, the prompt's examples), up to one factor."""
    starts = range(0, len(tokens), example_length + 1)
    examples = [tokens[first : first + example_length] for first in starts]
    return world.prior * [
        sum(
            np.prod([example_probability(world, concept, start, each, noise) for each in examples])
            for start in range(1, world.n_properties)
        )
        for concept in range(world.n_concepts)
    ]


def next_token(joint, tokens, vocab_size):
    """p(next token | tokens), from `joint`, a function of tokens."""
    extended = np.array([np.sum(joint([*tokens, token])) for token in range(vocab_size)])
    return extended / extended.sum()
