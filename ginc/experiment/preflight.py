"""Refuse, before any work, settings that would fail later."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ginc import checks
from ginc.config.keys import AXES, RESULT_SECTIONS, SEQUENCE_KEYS
from ginc.config.parsing import nearest
from ginc.config.schema import Config, CorpusConfig, PromptsConfig
from ginc.data.dataset import load_dataset, scored_sets
from ginc.data.ginc_world import GincWorld
from ginc.data.prompts import Prompts, check_prompts_fit, prompt_length, source_world
from ginc.data.world import World
from ginc.data.world_file import configured_world, pretraining_world
from ginc.errors import GincError
from ginc.experiment.combinations import check_corpus, check_recipe
from ginc.progress import working
from ginc.studies import check_study_of


def worlds(configs: Iterable[Config]) -> Iterator[World]:
    """The world of each config. Neighbours in a grid mostly share one, which is drawn once."""
    source, world = None, None
    for config in configs:
        if world is None or source != (config.world, config.corpus.dataset):
            with working("making the world"):
                source, world = (config.world, config.corpus.dataset), configured_world(config)
        yield world


def first_of_alike(
    configs: Iterable[Config], used: Callable[[Config], dict[str, Any]], reason: str
) -> Config:
    """The first run of a grid, if the others agree with it in the settings that a command uses."""
    first, *others = configs
    settings = used(first)
    for other in others:
        for key, value in used(other).items():
            if value != settings[key]:
                raise GincError(f"the grid varies {key}, and {reason}; add {key}=VALUE")
    return first


def adopt_dataset(config: Config) -> None:
    """Fill the corpus settings from `corpus.dataset`: `bayes` must use that dataset's prior."""
    if not config.corpus.dataset:
        return
    dataset = load_dataset(config.corpus.dataset)
    stored = dataset.settings | {"corpus.fresh": False}
    asked = config.corpus.model_dump(exclude_unset=True)
    for key in CorpusConfig.model_fields.keys() - {"dataset"}:
        if f"corpus.{key}" in SEQUENCE_KEYS:
            continue
        value = stored[f"corpus.{key}"]
        if asked.get(key, value) != value:
            raise GincError(f"corpus.{key} is {asked[key]}, and corpus.dataset has {value}")
        setattr(config.corpus, key, value)
    if "imported" not in config.prompts.model_fields_set:
        config.prompts.imported = bool(dataset.imported_prompts)
    if config.prompts.imported and dataset.imported_prompts:
        _adopt_prompts(config.prompts, dataset.imported_prompts)


def _adopt_prompts(prompts: PromptsConfig, sets: dict[tuple[str, int, int], Prompts]) -> None:
    """Where the config is silent, score what all lengths have: short ones go to more examples."""
    given = set(prompts.model_fields_set)
    if "conditions" not in given:
        prompts.conditions = sorted({key[0] for key in sets})  # type: ignore[misc]
    if "example_lengths" not in given:
        prompts.example_lengths = (
            _common(sets, [(each,) for each in prompts.conditions]) or prompts.example_lengths
        )
    if "n_examples" not in given:
        heads = itertools.product(prompts.conditions, prompts.example_lengths)
        prompts.n_examples = _common(sets, heads) or prompts.n_examples
    if "n_prompts" not in given:
        prompts.n_prompts = max(map(len, sets.values()))


def _common(keys: Iterable[tuple], heads: Iterable[tuple]) -> list[int]:
    """The values that follow every one of `heads` in some key."""
    found = ({key[len(head)] for key in keys if key[: len(head)] == head} for head in heads)
    return sorted(set.intersection(*found))


def _check_imported(config: Config) -> None:
    prompts, folder = config.prompts, config.corpus.dataset
    sets = load_dataset(folder).imported_prompts if folder else {}
    if not sets:
        raise GincError("prompts.imported needs a corpus.dataset that was imported with prompts")
    way_round = "prompts.imported=false draws new prompts"
    if prompts.seed:
        raise GincError(f"prompts.seed cannot change imported prompts; {way_round}")
    for key in scored_sets(prompts):
        if key not in sets:
            raise GincError(
                "{} has no {} prompts of example length {} with {} examples; ".format(folder, *key)
                + f"narrow prompts.conditions, example_lengths or n_examples, or {way_round}"
            )


def check_data(config: Config, world: World) -> None:
    prompts = config.prompts
    check_corpus(config, world)
    if not isinstance(world, GincWorld):
        return
    for condition in prompts.conditions:
        source_world(world, condition)
    check_prompts_fit(
        world, prompts.n_prompts, max(prompts.n_examples), max(prompts.example_lengths)
    )


def check_against(against: list[str], *runs: dict[str, Any]) -> None:
    axes = [*AXES, *(key for each in runs for key in each if type(each[key]) in (int, float))]
    for name in against:
        if name == "train.seed":
            raise GincError("report.against cannot take train.seed: a report pools the seeds")
        if name not in axes:
            raise GincError(
                f"report.against takes {', '.join(AXES)} and keys with numbers for values, "
                f"not {name}; the nearest is {nearest(name, axes)}"
            )


def check_evaluation(config: Config, world: World) -> None:
    check_data(config, world)
    if config.prompts.imported:
        _check_imported(config)
    for name in config.report.studies:
        check_study_of(name, pretraining_world(world, config))
    check_against(config.report.against, config.flat(*RESULT_SECTIONS))
    longest = prompt_length(max(config.prompts.n_examples), max(config.prompts.example_lengths))
    context = config.train.context_length
    if config.model.is_gpt2 and isinstance(world, GincWorld) and longest > context:
        raise GincError(
            f"the longest prompt has {longest} tokens, and GPT-2 reads only train.context_length="
            f"{context}; raise that, or lower prompts.n_examples or prompts.example_lengths"
        )
    if config.model.is_gpt2 and config.report.studies:
        from ginc.studies.rehearsal import check_context

        for name in config.report.studies:
            check_context(name, world, config)


def check_training(config: Config, world: World) -> None:
    check_evaluation(config, world)
    corpus, train, model = config.corpus, config.train, config.model
    if corpus.n_documents == 0 and not corpus.fresh:
        raise GincError("corpus.n_documents is 0; raise it, or set corpus.fresh=true")
    if corpus.document_length <= train.context_length:
        raise GincError(
            f"corpus.document_length ({corpus.document_length}) must be above "
            f"train.context_length ({train.context_length})"
        )
    if train.plateau_steps and corpus.n_validation_documents == 0:
        raise GincError("train.plateau_steps needs corpus.n_validation_documents above 0")
    check_recipe(config, world)
    keeps_snapshots = config.launch.snapshots is not False and config.eval.n_progress_points > 1
    if "convergence" in config.report.studies and not (keeps_snapshots and train.steps > 1):
        raise GincError(
            "the convergence study needs the weights of earlier steps; set launch.snapshots=true, "
            "and eval.n_progress_points and train.steps to 2 or more"
        )
    n_ranks = config.launch.n_ranks
    if train.batch_size % n_ranks:
        raise GincError(
            f"train.batch_size ({train.batch_size}) must be a multiple of "
            f"launch.devices times launch.nodes ({n_ranks})"
        )
    if not config.launch.slurm:  # a cluster's nodes are not this machine
        assert model.width and model.n_layers
        weights = model.width * (8 * model.width * model.n_layers + world.vocab_size)
        tokens = train.batch_size * train.context_length
        checks.fits_in_memory(
            "this model and its batch",
            8 * weights + 4 * tokens * (model.width + world.vocab_size),  # lower bounds
            "lower model.width, model.n_layers or train.batch_size",
        )
