"""Methods that put the examples in another order. See docs/demonstrations.md."""

import numpy as np
from scipy.special import entr

from ginc.data.prompts import most_probable
from ginc.prompting.demonstrations import Demonstrations
from ginc.prompting.lab import Lab
from ginc.prompting.scores import Scores

N_CANDIDATES = 24
_PROBE_TEMPERATURE = 2.0
_POPULATION, _PARENTS, _ELITE, _GENERATIONS, _MUTATION = 16, 4, 2, 5, 0.1


def by_output(shown: Demonstrations, _: Lab) -> Demonstrations:
    return shown.take(shown.outputs.argsort(axis=1, kind="stable"))


def easy_to_hard(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """An example is the harder, the less the model expects its output with no examples."""
    ease = lab.model.log_likelihoods(shown.first(0).asking(shown.inputs), shown.outputs)
    return shown.take(np.argsort(-ease, axis=1, kind="stable"))


def reverse(shown: Demonstrations, _: Lab) -> Demonstrations:
    return shown.take(np.arange(shown.n_examples)[None, ::-1])


def global_entropy(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """The order whose answers to the probes are the most evenly spread."""
    orders, scores = _probe(shown, lab)
    answers = scores.reduce(most_probable).reshape(len(shown), N_CANDIDATES, -1)
    shares = (answers[..., None] == answers[..., None, :]).mean(axis=3)
    return shown.take(best(orders, -np.log(shares).mean(axis=2))[:, 0])


def local_entropy(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """The order that is least sure of its answers to the probes."""
    orders, scores = _probe(shown, lab)
    entropies = scores.reduce(lambda piece: entr(np.exp(piece)).sum(axis=(1, 2)))
    return shown.take(best(orders, entropies.reshape(len(shown), N_CANDIDATES))[:, 0])


def _probe(shown: Demonstrations, lab: Lab) -> tuple[np.ndarray, Scores]:
    """Orders (prompt, order, example), and their answers (prompt * order, probe, token).

    The model continues each order with one input, and all orders answer all those.
    """
    orders = lab.shuffles(len(shown), N_CANDIDATES, shown.n_examples)
    tried = shown.repeat(N_CANDIDATES).take(orders.reshape(-1, shown.n_examples))
    width = shown.queries.shape[2]
    probes = lab.model.generate(tried.stems(), width, lab.random, _PROBE_TEMPERATURE)
    probes = probes.reshape(len(shown), N_CANDIDATES, width).repeat(N_CANDIDATES, axis=0)
    return orders, lab.model.scores(tried.asking(probes))


def genetic(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """Breed orders for the likelihood of the spare examples' labels."""
    born = lab.shuffles(len(shown), _POPULATION, shown.n_examples)
    orders, fitness = born[:, :0], np.empty((len(shown), 0))
    for _ in range(_GENERATIONS):
        orders = np.concatenate([orders, born], axis=1)
        fitness = np.c_[fitness, lab.validation_scores(shown, born).mean(axis=2)]
        parents = best(orders, fitness, _PARENTS)
        orders, fitness = parents[:, :_ELITE], best(fitness, fitness, _ELITE)
        born = np.array(
            [[_child(own, lab.random) for _ in range(_POPULATION - _ELITE)] for own in parents]
        )
    return shown.take(orders[:, 0])


def _child(parents: np.ndarray, random: np.random.Generator) -> list[int]:
    """One end of one parent, the rest in another's order, and then some swaps."""
    direction, count = random.choice([1, -1]), parents.shape[1]
    mother, father = parents[random.permutation(len(parents))[:2], ::direction].tolist()
    child = list(dict.fromkeys(mother[: random.integers(count + 1)] + father))[::direction]
    for place in np.flatnonzero(random.random(count) < _MUTATION):
        other = random.integers(count)
        child[place], child[other] = child[other], child[place]
    return child


def best(choices: np.ndarray, scores: np.ndarray, count: int = 1) -> np.ndarray:
    """Of `choices` (prompt, choice, ...), those with the highest scores, the highest first."""
    ranked = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return choices[np.arange(len(choices))[:, None], ranked]
