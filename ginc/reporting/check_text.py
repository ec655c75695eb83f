"""What `ginc check` prints: the world, and what it allows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ginc.data.ginc_world import GincWorld
from ginc.data.world import World
from ginc.studies.check import MOST_PAIRED

_SHADES, _MOST_DRAWN, _MOST_NAMED, _WIDTH = " ░▒▓█", 16, 20, 80


def describe_check(world: World, table: pd.DataFrame) -> str:
    of = dict(list(table.groupby("metric")))
    parts = [[repr(world)], _drawing(world), _documents(world, of)]
    if isinstance(world, GincWorld):
        parts += [_curves(table[table["n_examples"].notna()]), _condition(of)]
        if world.n_concepts > MOST_PAIRED:
            parts.append(
                [f"r_n and this KL see only the first {MOST_PAIRED} concepts, so they flatter."]
            )
    else:
        parts.append(["Prompts need entities and a delimiter, and this world has neither."])
    return "\n\n".join(filter(None, map("\n".join, parts)))


def chains(world: World) -> dict[str, np.ndarray]:
    """The transition matrices to draw, by name."""
    if isinstance(world, GincWorld) and world.concepts.entity_transitions is not None:
        shown = range(min(world.n_concepts, 3))  # each concept takes two of the six panels
        entities = {f"entities {index}": world.entity_chains[index] for index in shown}
        properties = world.concepts.property_transitions
        return entities | {f"concept {index}": properties[index] for index in shown}
    inner = world.document_mixture().inner_transitions
    shared = {"entities": world.entity_transitions} if isinstance(world, GincWorld) else {}
    return shared | {f"concept {index}": chain for index, chain in enumerate(inner[:5])}


def _drawing(world: World) -> Iterator[str]:
    drawn = chains(world)
    if max(map(len, drawn.values())) > _MOST_DRAWN:
        yield "This world is too large to draw as text; --out draws it in a figure."
        return
    if isinstance(world, GincWorld):
        yield "Memory: the token of each entity (row) and property (column)"
        if world.concepts.memory is not None:
            yield "(the first of several: concepts here have their own)"
        yield pd.DataFrame(np.array(world.vocabulary)[world.memory]).to_string()
        yield ""
    yield f"Chains, from row to column: blank is 0, · below 0.01, and {_SHADES[1:]} up to 1"
    blocks = [[name, *map(_shaded, chain)] for name, chain in drawn.items()]
    width, height = max(len(line) for block in blocks for line in block) + 1, max(map(len, blocks))
    for first in range(0, len(blocks), _WIDTH // width):
        shown = [block + [""] * height for block in blocks[first : first + _WIDTH // width]]
        for line in range(height):
            yield "".join(block[line].ljust(width) for block in shown).rstrip()


def _shaded(row: np.ndarray) -> str:
    cells = ("·" if 0 < each < 0.01 else _SHADES[min(4, int(np.ceil(4 * each)))] for each in row)
    return f"|{''.join(cells)}|"


def _documents(world: World, of: dict[str, pd.DataFrame]) -> Iterator[str]:
    loss = next(of["loss"].itertuples())
    told = of["irreducible_loss"]["value"] if "irreducible_loss" in of else ()
    yield (
        f"Loss floor on training windows: {loss.value:.3f} ± {loss.ci_high - loss.value:.3f} nats "
        "a token" + "".join(f"; {value:.3f} if told the concept" for value in told)
    )
    absent = np.flatnonzero(of["token_share"]["value"] == 0)
    named = world.decode(absent[:_MOST_NAMED]) + " ..." * (len(absent) > _MOST_NAMED)
    occurring = f"{world.vocab_size - len(absent):,} of {world.vocab_size:,}"
    yield f"Tokens that occur: {occurring}" + f"; never: {named}" * bool(named)
    if world.n_concepts > 1:
        pairs = of["concept_divergence"]["value"].to_numpy()
        count = round(len(pairs) ** 0.5)
        scope = f", among the first {count}" * (count < world.n_concepts)
        yield f"KL(row ‖ column) between concepts{scope}, in nats a token; inf is a zero transition"
        yield pd.DataFrame(pairs.reshape(count, count)).to_string(float_format="{:.2f}".format)


def _curves(table: pd.DataFrame) -> Iterator[str]:
    measures = {
        "accuracy": ("accuracy, %", 100, 1),
        "true_concept_mass": ("mass on the truth", 1, 2),
        "impossible_share": ("impossible, %", 100, 1),
        "rival_rate": ("r_n of the best rival", 1, 1),
    }
    counts = sorted(set(table["n_examples"]))
    counts = [counts[i] for i in np.unique(np.linspace(0, len(counts) - 1, 8).astype(int))]
    yield f"{'On prompts, by number of examples':36}" + "".join(f"{n:6}" for n in counts)[1:]
    for length, own in table.groupby("example_length"):
        yield f"length {length}"
        for metric, (label, scale, digits) in measures.items():
            for name, rows in own[own["metric"] == metric].groupby("predictor"):
                values = dict(zip(rows["n_examples"], scale * rows["value"], strict=True))
                cells = (f"{values[n]:6.{digits}f}" if n in values else " " * 6 for n in counts)
                if any(values.values()):
                    yield f" {f'{name}: {label}':34}{''.join(cells)}"
    yield f"From {table['n'].max():,} prompts."
    for assumed in table["approximation"].dropna().unique():
        yield f"bayes is approximate here: it takes {assumed}."
    for name, rows in table[table["metric"] == "accuracy"].groupby("predictor"):
        for column, what in (("floor", "a transition floor"), ("emission_noise", "emission noise")):
            if (amount := rows[column].max()) > 0:
                yield f"{name} takes {what} of {amount:g}, except for the impossible share."


def _condition(of: dict[str, pd.DataFrame]) -> Iterator[str]:
    if "condition_1_signal" not in of:
        return
    yield "Condition 1 of Xie et al.: an example's KL to every rival must exceed the penalties"
    signals, penalties = of["condition_1_signal"], of["condition_1_penalty"]["value"].to_numpy()
    if np.isinf(penalties).all():
        yield " Vacuous here: a zero among the transitions or starts makes the penalties infinite."
        return
    for length, rows in signals.assign(penalty=penalties).groupby("example_length"):
        yield (
            f" length {length}: holds for {(rows['value'] > rows['penalty']).sum()} of {len(rows)} "
            f"concepts; KL {rows['value'].min():.1f} to {rows['value'].max():.1f} nats, "
            f"penalties {rows['penalty'].min():.1f} to {rows['penalty'].max():.1f}"
        )
