"""Methods that change the examples or the template. docs/demonstrations.md gives their sources."""

from dataclasses import replace

import numpy as np

from ginc.data.prompts import sample_prompts
from ginc.errors import GincError
from ginc.prompting.demonstrations import Demonstrations
from ginc.prompting.lab import Lab, Method

_CONTENT_FREE = 128  # with fewer, the noise in their mean costs accuracy by itself


def no_examples(shown: Demonstrations, _: Lab) -> Demonstrations:
    return shown.first(0)


def random_outputs(shown: Demonstrations, lab: Lab) -> Demonstrations:
    return replace(shown, outputs=lab.random.choice(lab.world.label_space, shown.outputs.shape))


def shuffle_outputs(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """Deal each prompt's own outputs to its inputs at random."""
    order = lab.shuffles(*shown.outputs.shape)
    return replace(shown, outputs=np.take_along_axis(shown.outputs, order, axis=1))


def unused_outputs(shown: Demonstrations, lab: Lab) -> Demonstrations:
    return replace(shown, outputs=lab.random.choice(lab.world.unused_tokens, shown.outputs.shape))


def keep_outputs(share: float) -> Method:
    """The others become wrong. The count is rounded at random, so its mean is exact."""

    def method(shown: Demonstrations, lab: Lab) -> Demonstrations:
        labels, shape = lab.world.label_space, shown.outputs.shape
        n_kept = np.floor(share * shown.n_examples + lab.random.random((len(shown), 1)))
        shifted = np.searchsorted(labels, shown.outputs) + lab.random.integers(
            1, len(labels), shape
        )
        is_kept = lab.shuffles(*shape) < n_kept
        return replace(
            shown, outputs=np.where(is_kept, shown.outputs, labels[shifted % len(labels)])
        )

    return method


def unseen_inputs(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """Each from an unseen concept and a start property of its own."""
    seed, width = int(lab.random.integers(2**31)), shown.inputs.shape[2]
    drawn = sample_prompts(lab.world, shown.outputs.size, 0, width + 1, seed, condition="unseen")
    return replace(shown, inputs=drawn.tokens.astype(np.int64).reshape(shown.inputs.shape))


def inputs_only(shown: Demonstrations, _: Lab) -> Demonstrations:
    return replace(shown, shows_outputs=False)


def outputs_only(shown: Demonstrations, _: Lab) -> Demonstrations:
    return replace(shown, shows_inputs=False)


def other_separator(shown: Demonstrations, lab: Lab) -> Demonstrations:
    return replace(shown, separator=_template_token(lab))


def no_separator(shown: Demonstrations, _: Lab) -> Demonstrations:
    return replace(shown, separator=())


def marker(shown: Demonstrations, lab: Lab) -> Demonstrations:
    return replace(shown, marker=_template_token(lab))


def _template_token(lab: Lab) -> tuple[int]:
    """One that means nothing to the model, if there is one."""
    return (int(np.r_[lab.world.unused_tokens, lab.world.label_space[-1]][0]),)


def repeat_one(shown: Demonstrations, _: Lab) -> Demonstrations:
    return shown.take(np.zeros_like(shown.outputs))


def last_inputs(count: int) -> Method:
    """Only the last tokens of each input, the queries' included."""

    def method(shown: Demonstrations, _: Lab) -> Demonstrations:
        inputs, queries = shown.inputs[..., -count:], shown.queries[..., -count:]
        free = None if shown.content_free is None else shown.content_free[..., -count:]
        return replace(shown, inputs=inputs, queries=queries, content_free=free)

    return method


def reorder_inputs(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """The tokens of all inputs of a prompt in one other order."""
    order = _derangements(lab, len(shown), np.arange(shown.inputs.shape[2]))[:, None]
    inputs, queries = (np.take_along_axis(each, order, 2) for each in (shown.inputs, shown.queries))
    return replace(shown, inputs=inputs, queries=queries)


def anonymise_inputs(shown: Demonstrations, lab: Lab) -> Demonstrations:
    names = _derangements(lab, len(shown), lab.world.label_space, lab.world.vocab_size)
    rows = np.arange(len(shown))[:, None, None]
    return replace(shown, inputs=names[rows, shown.inputs], queries=names[rows, shown.queries])


def relabel(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """Every answer is called by the name of another, afresh in each prompt."""
    return _named(
        shown, _derangements(lab, len(shown), lab.world.label_space, lab.world.vocab_size)
    )


def relabel_as_unused(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """Answers are called by tokens that are never outputs.

    There may be too few of those. The first outputs to appear then get them, and examples with
    any other output give way to spare ones.
    """
    labels, rows = lab.world.label_space, np.arange(len(shown))[:, None]
    unused = lab.world.unused_tokens[: len(labels)]
    pool = _with_spare(shown, lab)
    appearance = np.full((len(shown), lab.world.vocab_size), np.inf)
    appearance[:, labels] = pool.n_examples + lab.random.random((len(shown), len(labels)))
    np.minimum.at(appearance, (rows, pool.outputs), np.arange(pool.n_examples))
    names = np.full(appearance.shape, -1)
    names[rows, appearance.argsort(axis=1)[:, : len(unused)]] = unused[
        lab.shuffles(len(shown), len(unused))
    ]
    return _named(pool.take(_first(names[rows, pool.outputs] >= 0, shown.n_examples)), names)


def unbalance(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """One example of one output, and the rest of another.

    Which of the two is the commoner is a coin's toss, and so is whether the odd one comes first
    or last. So the task's own frequencies, primacy and recency do not favour the majority.
    """
    pool, count, rows = _with_spare(shown, lab), shown.n_examples, np.arange(len(shown))
    second = (pool.outputs != pool.outputs[:, :1]).argmax(axis=1)
    pair = np.take_along_axis(
        np.c_[pool.outputs[:, 0], pool.outputs[rows, second]], lab.shuffles(len(shown), 2), axis=1
    )
    indices = _first(pool.outputs == pair[:, :1], count)
    place = lab.random.choice([0, count - 1], len(shown))
    indices[rows, place] = (pool.outputs == pair[:, 1:]).argmax(axis=1)
    return pool.take(indices)


def calibrate(shown: Demonstrations, lab: Lab) -> Demonstrations:
    """Contextual calibration, where an input is free of content if its tokens are random."""
    shape = (len(shown), _CONTENT_FREE, shown.queries.shape[2])
    return replace(shown, content_free=lab.random.choice(lab.world.label_space, shape))


def _with_spare(shown: Demonstrations, lab: Lab) -> Demonstrations:
    spare, _ = lab.spare(shown)
    is_named = spare.outputs >= 0  # the first example stands in for any other
    inputs = np.where(is_named[..., None], spare.inputs, shown.inputs[:, :1])
    outputs = np.c_[shown.outputs, np.where(is_named, spare.outputs, shown.outputs[:, :1])]
    return replace(shown, inputs=np.concatenate([shown.inputs, inputs], axis=1), outputs=outputs)


def _first(is_allowed: np.ndarray, count: int) -> np.ndarray:
    """(prompt, count): the first indices allowed, over again if there are too few."""
    turns = np.arange(count) % is_allowed.sum(axis=1, keepdims=True)
    return np.take_along_axis(np.argsort(~is_allowed, axis=1, kind="stable"), turns, axis=1)


def _named(shown: Demonstrations, names: np.ndarray) -> Demonstrations:
    outputs = np.take_along_axis(names, shown.outputs, axis=1)
    if shown.names is not None or (outputs < 0).any():
        raise GincError("a relabelling cannot follow another, or outputs that are no answers")
    return replace(shown, outputs=outputs, names=names)


def _derangements(lab: Lab, count: int, items: np.ndarray, size: int | None = None) -> np.ndarray:
    """(count, size): each item maps to the next on a random cycle, and any other id to -1."""
    cycles = items[lab.shuffles(count, len(items))]
    names = np.full((count, size or len(items)), -1)
    np.put_along_axis(names, cycles, np.roll(cycles, 1, axis=1), axis=1)
    return names
