"""What dlm and the process that reads a task's data tell each other. Reading these needs neither numpy nor onnx."""

from __future__ import annotations

from typing import Literal

from runner.accuracy.model_info import Port
from runner.specs.base import Frozen
from runner.specs.task import Pooling, TaskKind, TaskSpec

FORMAT = 3
"""Part of every cache key: raise it when the same data would give other batches or another score."""
ANSWER_FILE = "answer.json"
ROWS_FILE = "rows.jsonl"
"""One line for each batch, listing its `RowTarget`s."""
WORKER_RUNS_FILE = "worker-runs"
"""It lies in the folder of a stream for as long as outputs may come."""
MAX_STORED_BYTES = 256 << 20
"""Images that would take more than this as batches are made again for each launch."""
LARGEST_BATCH_OUTPUT_BYTES = 2 << 30

COMPANIONS: dict[TaskKind, tuple[str, ...]] = {
    "image-classification": ("config.json", "preprocessor_config.json"),
    "text-classification": ("config.json",),
    "question-answering": ("config.json",),
    "sentence-similarity": ("config.json", "sentence_bert_config.json", "1_Pooling/config.json"),
    "language-modeling": ("config.json", "genai_config.json"),
}
"""The files of a Hugging Face repository that settle what an entry leaves open, besides its tokenizer."""


class Outline(Frozen, frozen=True):
    """What a task needs to know of a graph."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    is_quantized: bool


class BatchRequest(Frozen, frozen=True):
    """All that decides a task's batches."""

    task: TaskSpec
    data: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    files: dict[str, str]
    """The paths of `tokenizer`, `labels`, `tokenizer_config.json` and the `COMPANIONS`, where they exist."""
    batch: int | None = None
    one_shape: bool = False
    """The engine compiles again for each new shape."""
    seed: int = 0
    dims: dict[str, int] = {}
    """For the open axes of a language model's cache."""


class ChildRequest(Frozen, frozen=True):
    """What the child is to do. It answers with an `Outline`, `Batches`, `Scores` or `Streamed`."""

    action: Literal["outline", "batches", "score", "stream"]
    model: str = ""
    batches: BatchRequest | None = None
    custom_ops: tuple[str, ...] = ()
    out: str = ""
    """For a stream, the worker's folder."""


class RowTarget(Frozen, frozen=True, omit_defaults=True):
    """What it takes to score one row of a batch. A pair of sentences or a long passage makes several for a sample."""

    sample: int
    parts: int = 1
    target: float = 0.0
    """A class's index, or a similarity."""
    length: int = 0
    """Its tokens, without padding."""
    answers: tuple[str, ...] = ()
    passage: str = ""
    first_token: int = 0
    offsets: tuple[tuple[int, int], ...] = ()
    """Where each token from `first_token` on lies in `passage`."""


class ScoringRule(Frozen, frozen=True):
    """How a model's outputs become scores."""

    kind: TaskKind
    outputs: tuple[str, ...]
    pooling: Pooling = "mean"
    may_abstain: bool = False
    """Some questions have no answer."""
    tokens_input: str = ""
    """For a language model, the input of tokens. Its logits are reduced to each token's loss before they are scored."""


class Batches(Frozen, frozen=True):
    """A task's data, made into input files."""

    count: int
    samples: int
    available: int
    """The samples in the data, of which `limit` may have chosen fewer."""
    digest: str
    reading: ScoringRule
    classes: int | None = None
    notes: tuple[str, ...] = ()
    settings: dict[str, str] = {}
    is_streamed: bool = False
    """Whether they were only checked and counted, being too large to store."""


class Scores(Frozen, frozen=True):
    values: dict[str, float]
    not_finite: int = 0
    """Rows whose outputs hold NaN or infinity. They count as wrong."""


class Streamed(Frozen, frozen=True):
    """How a stream of batches ended: with scores, or with a fault in the engine's outputs."""

    scores: Scores | None = None
    digest: str = ""
    fault: str = ""
    is_unsuited: bool = False
    """Whether the fault is that of an `UnsuitedOutput`."""
