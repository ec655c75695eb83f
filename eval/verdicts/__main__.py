"""Put predictors whose way of updating is known through the `bayes` study and the read-out.

python eval/verdicts [table] [other-worlds] [false-alarms] [slopes] [mass]

It prints the tables and figures of docs/planted.md. `table` also exits with 1 if a row is wrong.
"""

import argparse
import itertools
import sys

import numpy as np
from cases import SPECIFIC, cases, is_judged_rightly, study, verdicts
from plants import LastTokens, Rule, beyond_the_family, coupled, randomly_wrong, shrunk, smoothed
from worlds import world_of

import ginc
from ginc.data.prompts import query_positions
from ginc.evaluation.results import PARTS_OF_GAP
from ginc.reporting.verdicts import TESTS, percent

N_PROMPTS = 2000
FIRST_SEED = 100  # the method's settings were chosen on other worlds
KINDS = ("small", "hmm_mixture", "small", "hmm_mixture", "quickstart")
ERRORS = {"in the chains": None, "coupled": coupled, "beyond the family": beyond_the_family}
SIGNS = {"within": "✓", "outside": "**✗**", "undecided": "?", "not identifiable": "∅"}


def table():
    n_wrong = 0
    for kind, seed in (("quickstart", 1111), ("hmm_mixture", FIRST_SEED)):
        print(f"\n{kind}\n\n| planted | gap | world, rule, rest | {' | '.join(TESTS)} |")
        print("|---" * (3 + len(TESTS)) + "|")
        for name, case in cases(world_of(kind, seed)).items():
            rows = study(case.predictor, N_PROMPTS)
            is_right = is_judged_rightly(case, rows)
            n_wrong += not is_right
            print(
                f"| {name}{'' if is_right else ' (WRONG)'} | {' | '.join(cells(rows))} |",
                flush=True,
            )
    print(f"\n{n_wrong} rows were judged wrongly")
    return n_wrong


def cells(rows):
    values = rows.groupby("metric")["value"].first()
    shares = [
        percent(values[f"{part}_share"]) for part in PARTS_OF_GAP if f"{part}_share" in values
    ]
    yield f"{values['gap_to_bayes']:z.3f}"
    yield ", ".join(shares)
    for test, verdict in verdicts(rows).items():
        has_value = test in SPECIFIC and verdict != "not identifiable"
        yield SIGNS.get(verdict, "") + (f" {values[TESTS[test][0]]:z.2f}" if has_value else "")


def other_worlds(count=4):
    """The table's predictors in further worlds. Only the rows that go wrong are printed."""
    n_rows = n_wrong = 0
    for index in range(count):
        kind, seed = KINDS[index % 2], 4 * FIRST_SEED + index
        for name, case in cases(world_of(kind, seed)).items():
            rows = study(case.predictor, N_PROMPTS, seed)
            n_rows += 1
            if not is_judged_rightly(case, rows):
                n_wrong += 1
                print(f"| {kind} {seed} | {name} | {' | '.join(cells(rows))} |", flush=True)
    print(f"{n_wrong} of {n_rows} rows in {count} other worlds were judged wrongly")


def wrong_worlds(count, first_seed):
    """(seed, kind of error, true world, the predictor's HMMs)"""
    for index, error in zip(range(count), itertools.cycle(ERRORS)):
        seed = first_seed + index
        world = world_of(KINDS[index % len(KINDS)], seed)
        yield seed, error, world, randomly_wrong(world, np.random.default_rng(seed), ERRORS[error])


def false_alarms(count=40):
    found = []
    for seed, _, world, hmms in wrong_worlds(count, FIRST_SEED):
        judged = verdicts(study(Rule(world, hmms=hmms), N_PROMPTS, seed))
        found.append([judged[test] for test in SPECIFIC])
    print(
        f"{sum('outside' in each for each in found)} of {count} were blamed for their rule or prior"
    )
    for test, column in zip(SPECIFIC, zip(*found, strict=True), strict=True):
        print(f"  {test}:", ", ".join(f"{column.count(each)} {each}" for each in SIGNS))


def slopes(count=30):
    """By kind of error in the world, how far each planted slope lies from the one found."""
    found = {error: [] for error in ERRORS}
    planted = np.linspace(0.5, 0.8, count)
    for slope, (seed, error, world, hmms) in zip(
        planted, wrong_worlds(count, 7 * FIRST_SEED), strict=True
    ):
        rows = study(Rule(world, hmms=hmms, slope=slope), N_PROMPTS, seed)
        (row,) = rows.query("metric == 'evidence_slope'").itertuples()
        found[error].append((abs(row.value - slope), row.verdict))
    for error, pairs in found.items():
        print(f"{error}:", ", ".join(f"{size:.3f} {SIGNS[each]}" for size, each in sorted(pairs)))


def masses(predictor, seed, example_length):
    """The reported and the real mean mass on the true concept, by number of examples."""
    counts = np.array([0, 1, 2, 4, 8, 16])
    prompts = ginc.sample_prompts(predictor.world, 1000, counts[-1], example_length, seed)
    rows = ginc.evaluate(predictor, prompts, n_examples=counts)
    rows = rows.query("metric == 'true_concept_mass'")
    read = np.arange(rows["n"].max())
    weights, _ = predictor.states(prompts.tokens[read], query_positions(counts, example_length))
    return rows["value"].to_numpy(), weights[read, :, prompts.concepts[read]].mean(axis=0)


def mass(count=20):
    """The real mass with 16 examples, the reported one and the largest error; then many worlds."""
    world = world_of("quickstart", 1111)
    for change, share in ((smoothed, 0.19), *((shrunk, share) for share in (0.05, 0.2, 0.6, 0.8))):
        reported, real = masses(Rule(world, hmms=change(world, share)), FIRST_SEED, 5)
        print(
            f"| {change.__name__} {share:.0%} | {real[-1]:.3f} | {reported[-1]:.3f} "
            f"| {np.abs(reported - real).max():.3f} |"
        )

    errors, rises = [], []
    for index in range(count):
        seed = 3 * FIRST_SEED + index
        world = world_of("small" if index < count / 2 else "quickstart", seed)
        hmms = randomly_wrong(world, np.random.default_rng(seed), coupled if index % 2 else None)
        for length in (3, 5, 10):
            reported, real = masses(Rule(world, hmms=hmms), seed, length)
            errors.append(np.abs(reported - real).max())
            reported, _ = masses(LastTokens(world, length - 1, hmms=hmms), seed, length)
            rises.append(reported[1:].mean() - reported[0])
    print(f"{count} Bayesians at 3 lengths: the largest error in the mass is {max(errors):.3f}")
    print(
        f"  reading the query alone, the mass rises by {np.mean(rises):z.3f} on average "
        f"({min(rises):.3f} to {max(rises):.3f})"
    )


PARTS = {
    "table": table,
    "other-worlds": other_worlds,
    "false-alarms": false_alarms,
    "slopes": slopes,
    "mass": mass,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()}")
    failures = [PARTS[part]() for part in parts]
    sys.exit(any(failures))
