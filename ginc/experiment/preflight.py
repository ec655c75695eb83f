"""Refuse, before any work, settings that would fail later."""

from collections.abc import Iterable, Iterator

from ginc import checks
from ginc.config.schema import Config, CorpusConfig
from ginc.data.dataset import load_dataset
from ginc.data.prompts import check_prompts_fit, prompt_length, source_world
from ginc.data.world import World
from ginc.data.world_file import configured_world, pretraining_world
from ginc.errors import GincError


def worlds(configs: Iterable[Config]) -> Iterator[World]:
    """The world of each config. Neighbours in a grid mostly share one, which is drawn once."""
    source, world = None, None
    for config in configs:
        if world is None or source != (config.world, config.corpus.dataset):
            source, world = (config.world, config.corpus.dataset), configured_world(config)
        yield world


def adopt_dataset(config: Config) -> None:
    """Fill the corpus settings from `corpus.dataset`: `bayes` must use that dataset's prior."""
    if not config.corpus.dataset:
        return
    stored = load_dataset(config.corpus.dataset).settings | {"corpus.fresh": False}
    asked = config.corpus.model_dump(exclude_defaults=True)
    for key in CorpusConfig.model_fields.keys() - {"dataset"}:
        value = stored[f"corpus.{key}"]
        if asked.get(key, value) != value:
            raise GincError(f"corpus.{key} is {asked[key]}, and corpus.dataset has {value}")
        setattr(config.corpus, key, value)


def check_data(config: Config, world: World) -> None:
    prompts = config.prompts
    pretraining_world(world, config)
    for condition in prompts.conditions:
        source_world(world, condition)
    check_prompts_fit(
        world, prompts.n_prompts, max(prompts.n_examples), max(prompts.example_lengths)
    )


def check_evaluation(config: Config, world: World) -> None:
    check_data(config, world)
    longest = prompt_length(max(config.prompts.n_examples), max(config.prompts.example_lengths))
    context = config.train.context_length
    if config.model.is_gpt2 and longest > context:
        raise GincError(
            f"the longest prompt has {longest} tokens, and GPT-2 reads only train.context_length="
            f"{context}; raise that, or lower prompts.n_examples or prompts.example_lengths"
        )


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
