"""Sampling and exact inference on the paper's world, beside dynamax and hmmlearn."""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import CategoricalHMM, hmm_filter
from hmmlearn import hmm as hmmlearn
from measuring import command_seconds, in_turn, lone_row, rate_row, warm_seconds

import ginc


def data(options):
    world = ginc.load_world("paper")
    start = world.concepts.start.reshape(world.n_concepts, -1)
    chains = np.stack(
        [np.kron(world.entity_transitions, each) for each in world.concepts.property_transitions]
    )
    # The peers fail on a document that one concept rules out, so no emission is quite 0.
    emissions = np.eye(world.vocab_size)[world.memory.ravel()] + 1e-30
    plain = []
    for concept in range(world.n_concepts):
        plain.append(hmmlearn.CategoricalHMM(world.memory.size, implementation="scaling"))
        plain[-1].startprob_, plain[-1].transmat_ = start[concept], chains[concept]
        plain[-1].emissionprob_ = emissions
    hmms, rounds = (start, chains, emissions, plain), options.size(5, 1)
    yield from _sampling(world, *hmms, *options.size((1000, 10_240), (10, 64)), rounds)
    yield from _filtering(world, *hmms, *options.size((1000, 1024), (10, 64)), rounds)

    def generate():
        with tempfile.TemporaryDirectory() as folder:
            return command_seconds("generate", options.size("paper", "smoke"), "--out", folder)

    taken = in_turn({"generate": generate}, rounds)["generate"]
    yield lone_row("`ginc generate paper`, whole command", f"{taken:.2f} s")


def _sampling(world, start, chains, emissions, plain, n_documents, length, rounds):
    model = CategoricalHMM(world.memory.size, 1, world.vocab_size)
    parameters, _ = model.initialize(
        initial_probs=jnp.array(start[0]),
        transition_matrix=jnp.array(chains[0]),
        emission_probs=jnp.array(emissions[:, None]),
    )
    sample = jax.jit(jax.vmap(lambda key: model.sample(parameters, key, length)[1]))
    keys = jax.random.split(jax.random.key(0), n_documents // 10)  # its rate is flat from here up
    works = {
        "ginc": lambda: ginc.sample_documents(world, n_documents, length),
        "dynamax": lambda: sample(keys).block_until_ready(),
        "hmmlearn": lambda: plain[0].sample(length),
    }
    counts = {"ginc": n_documents, "dynamax": len(keys), "hmmlearn": 1}
    yield from _rows("sample documents", works, counts, length, rounds)


def _filtering(world, start, chains, emissions, plain, n_documents, length, rounds):
    tokens = ginc.sample_documents(world, n_documents, length, seed=1).tokens

    @jax.jit
    @jax.vmap
    def theirs(document):
        log_emissions = jnp.log(emissions.T)[document]
        each = jax.vmap(lambda *hmm: hmm_filter(*hmm, log_emissions).marginal_loglik)(start, chains)
        return jax.nn.logsumexp(each) - np.log(len(each)), jax.nn.softmax(each)

    some = tokens[: n_documents // 5]
    works = {
        # ginc gives the posterior at every position and in float64; the peers only at the last.
        "ginc": lambda: ginc.infer(world, tokens, next_token=False),
        "dynamax": lambda: jax.block_until_ready(theirs(some)),
        "hmmlearn": lambda: [hmm.score(row[:, None]) for hmm in plain for row in tokens[:5]],
    }
    expected = works["ginc"]().log_likelihood[: len(some)]
    np.testing.assert_allclose(works["dynamax"]()[0], expected, rtol=1e-4)
    counts = {"ginc": n_documents, "dynamax": len(some), "hmmlearn": 5}
    yield from _rows("likelihood and concept posterior", works, counts, length, rounds)


def _rows(task, works, counts, length, rounds):
    rates = {
        name: counts[name] * length / taken for name, taken in warm_seconds(works, rounds).items()
    }
    for peer in ("dynamax", "hmmlearn"):
        yield rate_row(task, rates["ginc"], peer, rates[peer])
