"""Every setting, with its default, its range and its meaning. docs/configs.md is made from this."""

import re
from numbers import Number
from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_WORLD_NUMBERS = 50_000_000
MAX_PERMUTATIONS = 10_000_000


def _as_list(value: Any) -> Any:
    """Let `5` and `3,5` stand for `[5]` and `[3, 5]`."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, Number) else value


def _has_weight(weights: list[float]) -> list[float]:
    if not any(weights):
        raise ValueError("needs a weight above 0")
    return weights


def _as_slurm_value(value: Any) -> Any:
    """Read true, false and null in any letter case. `NONE` stays: it is a word of Slurm's own."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Number | PathLike):
        value = str(value)
    if not isinstance(value, str):
        raise ValueError("should hold text, numbers, true, false or null")
    if re.fullmatch(r"\d+\.0+", value):  # sbatch takes 90 and refuses 90.0
        return value.partition(".")[0]
    return {"true": True, "false": False, "null": None}.get(value.lower(), value)


Count = Annotated[int, Field(ge=0, le=10**12)]
Positive = Annotated[int, Field(ge=1, le=10**12)]
Seed = Annotated[int, Field(ge=0, le=2**32 - 4)]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Listed = BeforeValidator(_as_list)
Distinct = AfterValidator(lambda values: sorted(set(values)))
Weights = Annotated[list[Amount], Listed, AfterValidator(_has_weight)]
Counts = Annotated[list[Count], Field(min_length=1), Listed, Distinct]
Condition = Literal["gold", "unseen", "reference-ood"]
SlurmValue = Annotated[str | bool | None, BeforeValidator(_as_slurm_value)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class WorldConfig(Section):
    """How tokens are generated."""

    file: str | None = None
    """A `world.json` to use in place of drawing one. `transition_floor` and `prior` still apply."""
    seed: Seed = 1111
    """Seed of the memory matrix and the chains."""
    vocab_size: int = Field(50, ge=2, le=1_000_000)
    """Tokens, the delimiter included."""
    n_entities: int = Field(10, ge=1, le=1000)
    """Rows of the memory matrix."""
    n_properties: int = Field(10, ge=2, le=1000)
    """Columns of the memory matrix. Property 0 emits the delimiter."""
    n_concepts: int = Field(5, ge=1, le=100_000)
    """Concepts that documents use. The sets of one seed nest."""
    n_unseen_concepts: int = Field(5, ge=0, le=100_000)
    """Concepts that no document uses, for `unseen` and `reference-ood` prompts."""
    n_permutations: int | None = Field(None, ge=1, le=10_000)
    """Permutation matrices summed into each chain; by default its number of states."""
    transition_temperature: Amount = 0.1
    """Of the softmax over those matrices' weights. At 0 a chain is one permutation."""
    start_temperature: Amount = 10.0
    """Of the softmax that gives each start distribution."""
    entity_persistence: Share = 0.9
    """Weight of the identity in the entity chain."""
    transition_floor: Share = 0.0
    """Weight of the uniform chain in every chain. Above 0, every prompt is possible."""
    prior: Weights | None = None
    """A weight for each concept, for documents and prompts; by default uniform."""
    entity_zipf: float = Field(0.0, ge=0, le=10)
    """Above 0, an entity that changes is drawn by Zipf's law with this exponent."""
    n_chains: int | None = Field(None, ge=1, le=1000)
    """If set, every concept, seen or unseen, pairs one of so many chains with a memory."""
    n_memories: int = Field(1, ge=1, le=100)
    """Memory matrices to pair with those chains."""
    description_share: Share = 0.0
    """The share of documents that open with a token naming their concept."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        each = self.n_properties * (self.n_entities + self.n_properties)
        if self.description_share:  # each name is one more property
            size = self.n_properties + self.n_concepts
            each = size * (self.n_entities + size)
        n_pairs = (self.n_chains or 0) * self.n_memories
        numbers = max(self.n_concepts + self.n_unseen_concepts, n_pairs) * each
        if numbers > MAX_WORLD_NUMBERS:
            raise ValueError(
                f"world.n_concepts, world.n_entities and world.n_properties make a world of "
                f"{numbers:,} numbers, and the limit is {MAX_WORLD_NUMBERS:,}"
            )
        n_drawn = (self.n_concepts + self.n_unseen_concepts) * (
            self.n_permutations or self.n_properties
        )
        if n_drawn > MAX_PERMUTATIONS:
            raise ValueError(
                f"world.n_concepts and world.n_permutations make {n_drawn:,} permutations to draw, "
                f"and the limit is {MAX_PERMUTATIONS:,}"
            )
        if self.n_chains:
            least, most = max(self.n_chains, self.n_memories), self.n_chains * self.n_memories
            if not least <= self.n_concepts <= most - self.n_unseen_concepts:
                raise ValueError(
                    f"world.n_chains and world.n_memories make {most} pairs: world.n_concepts must "
                    f"be at least {least}, to show each factor, and leave world.n_unseen_concepts"
                )
        elif self.n_memories > 1:
            raise ValueError("world.n_memories needs world.n_chains")
        return self


class CorpusConfig(Section):
    """What a model is trained on."""

    dataset: str | None = None
    """A folder from `ginc generate` or `import`, whose world and documents are used as they are."""
    seed: Seed = 0
    """Seed of the documents."""
    fresh: bool = False
    """Draw new documents for every batch, in place of reading a fixed corpus."""
    n_documents: Count = 1000
    """Training documents in a fixed corpus."""
    document_length: Positive = 10_240
    """Tokens in a training document."""
    n_validation_documents: Count = 100
    """Held-out documents, for the loss and the KL to `bayes`."""
    validation_length: int = Field(1024, ge=2, le=10**9)
    """Tokens in a held-out document."""
    prior: Weights | None = None
    """Concept weights for documents alone; `bayes` then uses them, and prompts do not."""
    noise: Share = 0.0
    """The share of tokens in documents that are replaced by uniform ones; `bayes` knows it."""
    concept_zipf: float = Field(0.0, ge=0, le=10)
    """Weigh each concept in documents by its rank to this negative power."""
    fresh_concepts: bool = False
    """Draw a new concept for every document. `bayes` then stands on a pool of such concepts."""
    switch_rate: Share = 0.0
    """The chance, at each token of a document, that its concept is drawn again."""
    prompt_share: Share = 0.0
    """The share of training sequences that are prompts, drawn fresh."""
    prompt_format: Literal["direct", "channel"] = "direct"
    """Whether their outputs follow the inputs, or precede them."""
    example_lengths: Annotated[
        list[Annotated[int, Field(ge=2, le=100)]], Field(min_length=1), Listed, Distinct
    ] = [3, 5]
    """Each of those prompts takes one of these."""
    relabelled_share: Share = 0.0
    """The share of those prompts whose outputs go through a permutation of their own."""
    packing: Literal["none", "neighbours", "random", "concept"] = "none"
    """Train on short fresh pieces of documents, grouped in this way."""
    pack_into: Literal["sequence", "batch"] = "sequence"
    """Whether a group is joined into one sequence, or only shares a batch."""
    packed_share: float = Field(1.0, gt=0, le=1)
    """The share of steps that take pieces; the others take ordinary sequences."""
    piece_length: int = Field(7, ge=1, le=10_000)
    """Tokens in a piece. With its delimiter it must divide `train.context_length`."""
    hidden_states: bool = False
    """Also store the hidden states of documents and prompts."""


class PromptsConfig(Section):
    """What a model is tested on."""

    seed: Seed = 0
    """Seed of the prompts."""
    n_prompts: Positive = 2500
    """Prompts for each condition and length."""
    example_lengths: Annotated[
        list[Annotated[int, Field(ge=2, le=10_000)]], Field(min_length=1), Listed, Distinct
    ] = [3, 5, 8, 10]
    """Tokens in one example, its output included."""
    n_examples: Counts = [0, 1, 2, 4, 8, 16, 32, 64]
    """The numbers of examples to score at."""
    conditions: Annotated[list[Condition], Field(min_length=1), Listed, Distinct] = [
        "gold",
        "unseen",
    ]
    """`gold` prompts come from the concepts of the documents, `unseen` ones from others, and
    `reference-ood` ones from none."""
    imported: bool = False
    """Score the prompts of an imported `corpus.dataset`. By default true where there are any."""


class ModelConfig(Section):
    """The network."""

    kind: Literal["transformer", "lstm"] = "transformer"
    """The architecture."""
    n_layers: int | None = Field(None, ge=1, le=256)
    """By default 5 for a Transformer and 2 for an LSTM."""
    width: int | None = Field(None, ge=2, le=16_384)
    """By default 64 for a Transformer and 160 for an LSTM."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout probability."""
    style: Literal["modern", "gpt2"] = "modern"
    """Transformers only: rotary positions, RMS norm, QK-norm and SwiGLU, or plain GPT-2."""
    n_heads: int | None = Field(None, ge=1)
    """Transformers only: attention heads; by default one for each 32 of `width`."""
    mixing: bool = True
    """`modern` only: blend in the two previous positions before each MLP. Not attention."""
    attention_window: Positive | None = None
    """`modern` only: how many positions each layer sees; by default `train.context_length`."""
    objective: Literal["causal", "masked", "encoder-decoder"] = "causal"
    """`modern` only: predict the next token, or hidden ones, in place or with a decoder."""

    @property
    def is_gpt2(self) -> bool:
        return (self.kind, self.style) == ("transformer", "gpt2")


class TrainConfig(Section):
    """The optimisation."""

    seed: Seed = 0
    """Seed of the initial weights, the batches and dropout."""
    steps: int = Field(3000, ge=1, le=100_000_000)
    """Optimiser steps."""
    batch_size: Positive = 32
    """Windows in a step, over all devices together."""
    context_length: Positive = 128
    """Tokens that the model reads in each window."""
    targets: Literal["sampled", "exact"] = "sampled"
    """The next tokens, or the exact next-token distributions given the window so far."""
    mask_share: float = Field(0.15, gt=0, lt=1)
    """The share of tokens that are hidden, where `model.objective` is not `causal`."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """`muon` takes the hidden matrices and leaves the rest to AdamW."""
    learning_rate: float | None = Field(None, gt=0)
    """AdamW's peak rate; by default 0.03 beside Muon, and 0.003 alone or for GPT-2."""
    muon_learning_rate: float = Field(0.02, gt=0)
    """Muon's peak rate."""
    weight_decay: Amount = 0.03
    """Decoupled weight decay, on matrices."""
    warmup_steps: Count = 0
    """Steps over which the rates rise from 0."""
    decay_share: Share = 0.7
    """The last share of the steps after warm-up, over which the rates fall linearly to 0."""
    plateau_steps: Positive | None = None
    """Check the held-out loss this often, and quarter the rates when it has not improved."""
    plateau_patience: Count = 0
    """How many such checks in a row may fail before the rates are cut."""
    carry_state: bool = False
    """LSTMs only: read the joined documents in order, and keep the state from batch to batch."""
    gradient_clip: float | None = Field(None, gt=0)
    """The largest norm of the gradient."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of matrix products in training. `auto` is bfloat16 where the hardware has units for it."""
    compile: bool | None = None
    """Use `torch.compile`; by default for long Transformer runs, where there is a compiler."""


class EvalConfig(Section):
    """The scoring."""

    bayes_floor: float = Field(0.01, gt=0, le=1)
    """The transition floor that `bayes` takes for prompts, on a world with zero transitions."""
    emission_noise: float = Field(0.001, gt=0, lt=1)
    """The share of uniform tokens that an exact predictor allows, if a prompt is impossible."""
    prompt_bayes: bool = True
    """Score `prompt_bayes`. With hundreds of concepts it is most of the evaluation's time."""
    n_read_out_prompts: Count = 1000
    """The most prompts on which a model's posterior is read from its outputs; 0 for none."""
    n_pool_concepts: int = Field(2000, ge=1, le=100_000)
    """With `corpus.fresh_concepts`, how many stand for them all in `bayes`."""
    n_progress_points: int = Field(12, ge=0, le=1000)
    """Log-spaced steps at which the model is scored while it trains, besides step 0."""
    n_progress_prompts: Positive = 250
    """Prompts of each length scored at those steps."""
    progress_n_examples: Count = 16
    """Examples in those prompts, at most the largest of `prompts.n_examples`."""


class StudyConfig(Section):
    """The studies on prompts."""

    example_length: int = Field(5, ge=2, le=100)
    """Tokens in one example, its output included."""
    n_examples: Annotated[
        list[Annotated[int, Field(ge=1, le=256)]], Field(min_length=1), Listed, Distinct
    ] = [1, 2, 4, 8, 16]
    """The numbers of examples, in studies that draw a curve."""
    n_shown: int = Field(4, ge=3, le=16)
    """The number of examples in `selection`, `bias` and `frequency`."""
    n_prompts: int | None = Field(None, ge=2, le=10_000)
    """Prompts, of 4 queries each; by default 400, or `prompts.n_prompts` if that is lower."""
    n_pool_concepts: int = Field(40_000, ge=1, le=100_000)
    """Fresh concepts in the generalising predictor."""


class ReportConfig(Section):
    """What the report adds. These may change when a run resumes."""

    against: Annotated[list[str], Listed] = []
    """A figure across all runs for each of these: `runs`, `n_examples`, `example_length`,
    `parameters`, or a key with numbers for values, such as `world.vocab_size`."""
    studies: Annotated[list[str], Listed, Distinct] = []
    """The studies that `ginc run` does on each run."""


class LaunchConfig(Section):
    """Where runs execute. These may change when a run resumes."""

    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is a GPU when there is one."""
    devices: int = Field(1, ge=1, le=64)
    """GPUs, or CPU processes, on each node that share one run through DDP."""
    nodes: int = Field(1, ge=1, le=1024)
    """Nodes that share one run. Above 1 it needs Slurm."""
    workers: Positive | None = None
    """Runs at once; by default as many as there are cores or GPUs for, and all on Slurm."""
    threads: int | None = Field(None, ge=1, le=1024)
    """Threads of each process; by default an equal share of the cores, and 2 on Slurm."""
    checkpoint_seconds: Amount = 30.0
    """Time between checkpoints."""
    snapshots: bool | None = None
    """Keep the weights of each step that is scored; by default for up to 5 M parameters."""
    slurm: bool = False
    """Submit each run as a Slurm job."""
    slurm_options: dict[str, SlurmValue] = {}
    """Options for `sbatch`, such as `{partition: gpu, time: 90, mem: 16G}`. `true` is a bare
    flag, and `false` or `null` is no flag."""

    @property
    def n_ranks(self) -> int:
        return self.devices * self.nodes


class WandbConfig(Section):
    """The Weights & Biases mirror. These may change when a run resumes."""

    mode: Literal["disabled", "offline", "online"] = "disabled"
    """`online` uploads; `offline` writes files for `wandb sync`."""
    project: str = "ginc"
    """The W&B project."""
    entity: str | None = None
    """The W&B team or user."""


_SIZES = {"transformer": (5, 64), "lstm": (2, 160)}


class Config(Section):
    """The settings of one run."""

    world: WorldConfig = Field(default_factory=WorldConfig)
    corpus: CorpusConfig = Field(default_factory=CorpusConfig)
    prompts: PromptsConfig = Field(default_factory=PromptsConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
    study: StudyConfig = Field(default_factory=StudyConfig)
    report: ReportConfig = Field(default_factory=ReportConfig)
    launch: LaunchConfig = Field(default_factory=LaunchConfig)
    wandb: WandbConfig = Field(default_factory=WandbConfig)

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        model = self.model
        n_layers, width = _SIZES[model.kind]
        model.n_layers, model.width = model.n_layers or n_layers, model.width or width
        is_gentle = self.train.optimizer == "adamw" or model.is_gpt2
        self.train.learning_rate = self.train.learning_rate or (0.003 if is_gentle else 0.03)
        if model.kind == "transformer":
            model.n_heads = model.n_heads or max(1, model.width // 32)
            multiple = model.n_heads * (2 if model.style == "modern" else 1)  # rotary needs pairs
            if model.width % multiple:
                raise ValueError(
                    f"model.width ({model.width}) must be a multiple of {multiple} "
                    f"with model.n_heads={model.n_heads}"
                )
        if self.launch.nodes > 1 and not self.launch.slurm:
            raise ValueError("launch.nodes above 1 needs launch.slurm=true")
        return self

    def flat(self, *sections: str) -> dict[str, Any]:
        """The settings by dotted key: those of `sections`, or all."""
        return {
            f"{section}.{key}": value
            for section, values in self.model_dump().items()
            if section in sections or not sections
            for key, value in values.items()
        }
