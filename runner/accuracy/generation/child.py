"""The process that makes a generation's prompt and reference, in the folder that it starts in."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnxruntime

from runner.accuracy.generation import info
from runner.accuracy.generation.info import DecoderFiles, GenerationFacts, GenerationRequest, Rounding
from runner.accuracy.generation.judging import GenerationJudge, Recorded, agreement_of, cache_errors, kl_limit
from runner.accuracy.generation.layout import GraphPorts, decoder_of, head_size_in, positions_in, refuse_fixed_sizes
from runner.accuracy.generation.misreading import Misreading
from runner.accuracy.generation.patterns import logit_errors
from runner.accuracy.graph.model_files import check_weight_sizes
from runner.accuracy.graph.quantizing import is_quantized, rounds_to_grid
from runner.accuracy.graph.reading import read_graph
from runner.accuracy.model_info import DEQUANTIZED_WEIGHTS, Habit
from runner.accuracy.reference.cpu_reference import Noise, open_reference
from runner.accuracy.reference.kernel_habits import possible_habits
from runner.accuracy.tensors import Array
from runner.errors import SetupError
from runner.records import Status
from runner.support.cached_child import report_progress, serve
from runner.support.text import decode
from runner.worker.engines.ort_session import run_errors
from runner.worker.failures import EngineFailure
from runner.worker.generation.loop import Loop, Stepper, feeds_for
from runner.worker.generation.messages import LOGITS, Decoder
from runner.worker.generation.ort_steppers import HostStepper
from runner.worker.values import save_values

_MAX_LOGITS_BYTES = 256 << 20
_NOISY_ROWS, _MIN_NOISY_RUNS, _MAX_NOISY_RUNS = 64, 2, 8
_ROUNDED_ACTIVATIONS = (
    "the limits allow for 8-bit activations, which MatMulNBits uses by design at accuracy level 4. "
    "At level 1 the check is sharper"
)
_DEPENDS_ON_LENGTH = (
    "Even the first token differs, so it either sees later tokens, or changes with the text's length as LongRoPE does"
)


@dataclass(frozen=True)
class _Model:
    decoder: Decoder
    ports: Sequence[GraphPorts]
    precision: str
    rounds_activations: bool
    may_round_activations: bool
    """Whether an engine does that by design, though the graph does not say so."""


class _Maker:
    def __init__(self, request: GenerationRequest, folder: Path) -> None:
        self._request = request
        self._folder = folder
        self._model = _read_model(request.model, request)
        self._decoder = self._model.decoder
        self._notes: list[str] = []

    def make(self) -> None:
        request, model = self._request, self._model
        steppers = self._open(self._decoder)
        vocabulary = self._vocabulary(steppers[0])
        self._prompt = _prompt_of(request, vocabulary)
        self._steps = self._kept_steps(vocabulary)
        continuation = None
        if request.reference_model:
            other = _read_model(request.reference_model, request)
            recorded, continuation = self._run(other.decoder, self._open(other.decoder), None, "the other model")
            if recorded[LOGITS].shape[-1] != vocabulary:
                sizes = f"{recorded[LOGITS].shape[-1]:,} tokens, and the model {vocabulary:,}"
                raise SetupError(f"the reference model scores {sizes}", "Give another form of the same model.")
            save_values(self._folder / info.OTHER_MODEL_FILE, {LOGITS: recorded[LOGITS]})
        expected, chosen = self._run(self._decoder, steppers, continuation, "the reference")
        self._continuation = chosen if continuation is None else continuation
        if np.isnan(expected[LOGITS]).any() or not np.isfinite(expected[LOGITS].max(-1)).all():
            raise SetupError("on the reference, the model's logits hold NaN or infinity", "Check how it was converted.")
        save_values(self._folder / info.TOKENS_FILE, {"prompt": self._prompt, "continuation": self._continuation})
        save_values(self._folder / info.EXPECTED_FILE, expected)

        misread, misread_kls = self._misread(steppers, expected)
        whole = self._whole_text(steppers)
        del steppers
        rounding = self._rounding(expected, misread_kls)
        own_fault, own_doubt = self._against_whole_text(expected, whole, misread, rounding)
        notes, unused = tuple(self._notes), _unused_dims(model.ports[-1], request)
        facts = GenerationFacts(
            self._decoder, self._steps, rounding, model.precision, own_fault, own_doubt, notes, unused
        )
        (self._folder / info.FACTS_FILE).write_bytes(msgspec.json.encode(facts))

    def _open(self, decoder: Decoder, habit: Habit | None = None, noise: Noise | None = None) -> list[Stepper]:
        sessions = [
            open_reference(Path(graph.path), habit, self._request.custom_ops, noise) for graph in decoder.graphs
        ]
        return [HostStepper(session, decoder.step_outputs) for session in sessions]

    def _run(
        self, decoder: Decoder, steppers: Sequence[Stepper], continuation: Array | None, title: str
    ) -> tuple[dict[str, Array], Array]:
        report_progress(title)
        with run_errors():
            return Loop(decoder, steppers, self._prompt, self._request.new_tokens).recorded(continuation, self._steps)

    def _first_step(self, stepper: Stepper, tokens: Array) -> Sequence[Array]:
        with run_errors():
            return stepper.step(feeds_for(self._decoder, self._decoder.graphs[0], tokens, 0))

    def _vocabulary(self, stepper: Stepper) -> int:
        declared = next(port.dims for port in self._model.ports[0].outputs if port.name == self._decoder.logits)
        if declared and isinstance(declared[-1], int):
            return declared[-1]
        tokens = np.zeros((self._request.batch, self._request.prompt_tokens), np.int64)
        return int(self._first_step(stepper, tokens)[0].shape[-1])

    def _kept_steps(self, vocabulary: int) -> tuple[int, ...]:
        steps = self._request.new_tokens
        most = max(2, _MAX_LOGITS_BYTES // (4 * vocabulary * self._request.batch))
        if steps > most:
            self._notes.append(f"the logits of {most:,} of the {steps:,} steps were checked, evenly spread")
        return tuple(np.linspace(0, steps - 1, min(steps, most)).round().astype(int).tolist())

    def _misread(self, steppers: Sequence[Stepper], expected: Recorded) -> tuple[dict[str, Recorded], list[float]]:
        """Return the cache under each misreading, and the lesser divergence: of all layers', and of the last's."""
        caches: dict[str, Recorded] = {}
        in_last_layer, least_kls = {}, []
        for only_last_layer in (False, True):
            divergences = []
            for part in info.MISREAD_PARTS:
                misreading = Misreading(steppers[-1], self._decoder, part, only_last_layer=only_last_layer)
                title = f"misreading the {part}"
                recorded, _ = self._run(self._decoder, [steppers[0], misreading], self._continuation, title)
                logits = recorded.pop(LOGITS)
                divergences.append(agreement_of(logits, expected[LOGITS]).mean_kl)
                if only_last_layer:
                    in_last_layer[part] = logit_errors(logits, expected[LOGITS])
                else:
                    caches[part] = recorded
                    save_values(self._folder / info.misread_file(part), recorded)
            least_kls.append(min(filter(math.isfinite, divergences), default=0.0))
        save_values(self._folder / info.MISREAD_LAST_FILE, in_last_layer)
        return caches, least_kls

    def _whole_text(self, steppers: Sequence[Stepper]) -> dict[str, Array]:
        """Run all tokens in one call, which reads no cache. Its logits may be those of the last token only."""
        text = np.concatenate([self._prompt, self._continuation[:, :-1]], axis=1)
        logits, *cache = self._first_step(steppers[0], text)
        places = [self._request.prompt_tokens - 1 + step for step in self._steps] if logits.shape[1] > 1 else [0]
        loop = Loop(self._decoder, steppers, self._prompt, self._request.new_tokens)
        return {LOGITS: logits[:, places].swapaxes(0, 1).astype(np.float32), **loop.newest_entries(cache)}

    def _against_whole_text(
        self, expected: Recorded, whole: dict[str, Array], misread: Mapping[str, Recorded], rounding: Rounding
    ) -> tuple[str, str]:
        """Say how the steps differ from one call on the whole text: as a fault of the model, or as a doubt."""
        # The misreadings are kept as differences from the steps, and must now be those from the whole text.
        moved = {
            part: {name: array - expected[name] + whole[name] for name, array in recorded.items()}
            for part, recorded in misread.items()
            if all(whole[name].shape == array.shape for name, array in recorded.items())
        }
        whole[LOGITS] = np.concatenate([expected[LOGITS][: -len(whole[LOGITS])], whole[LOGITS]])
        finding = GenerationJudge(whole, moved, rounding, self._steps).judge(expected, with_cache=bool(moved))
        if finding.status is not Status.FAIL:
            return "", ""
        # A fault of the graph may also spoil what it stores, and then does not look like what it is.
        how = finding.reason.removesuffix(finding.pattern).rstrip(". ") or "the errors are those of a scaled cache"
        if rounding.rounds_activations:
            return "", f"{how}. It may misuse its cache, or only quantize a longer text more coarsely"
        if finding.agreement and finding.agreement.by_step[0].max() > kl_limit(rounding):
            return "", f"{how}. {_DEPENDS_ON_LENGTH}"
        return how, ""

    def _rounding(self, expected: Recorded, misread_kls: Sequence[float]) -> Rounding:
        request, model = self._request, self._model
        habit = Habit("int8-activations", (DEQUANTIZED_WEIGHTS,)) if model.may_round_activations else None
        if habit:
            self._notes.append(_ROUNDED_ACTIVATIONS)
            rounded, _ = self._run(self._decoder, self._open(self._decoder, habit), self._continuation, "in 8 bits")
            del rounded[LOGITS]
            save_values(self._folder / info.ROUNDED_FILE, rounded)
        steppers = self._open(self._decoder, habit, Noise(request.converted_to))
        runs = math.ceil(_NOISY_ROWS / (len(self._steps) * request.batch))
        kl, mean_kl, cache = 0.0, 0.0, dict.fromkeys(cache_errors(expected, expected), 0.0)
        for _ in range(min(max(runs, _MIN_NOISY_RUNS), _MAX_NOISY_RUNS)):
            noisy, _ = self._run(self._decoder, steppers, self._continuation, "measuring the effect of rounding")
            agreement = agreement_of(noisy[LOGITS], expected[LOGITS])
            kl, mean_kl = max(kl, agreement.max_kl), max(mean_kl, agreement.mean_kl)
            cache = {name: max(cache[name], error) for name, error in cache_errors(noisy, expected).items()}
        if not all(map(math.isfinite, (kl, *cache.values()))):
            raise SetupError("with other rounding, the model gives NaN or infinity, so no limit can be set for it")
        return Rounding(kl, mean_kl, cache, misread_kls[0], misread_kls[1], model.rounds_activations)


def _read_model(files: DecoderFiles, request: GenerationRequest) -> _Model:
    ports: list[GraphPorts] = []
    types: set[str] = set()
    rounds = may_round = quantized = False
    for path in map(Path, files.graphs):
        graph = read_graph(path)
        check_weight_sizes(path, graph.weight_files())
        ports.append(GraphPorts(str(path), graph.inputs, graph.outputs))
        rounds = rounds or any(map(rounds_to_grid, graph.nodes))
        may_round = may_round or "int8-activations" in possible_habits(graph)
        quantized = quantized or is_quantized(graph)
        types.update(graph.types.values())
    decoder = decoder_of(ports, request.dims, head_size_in(_settings(files)))
    refuse_fixed_sizes(ports[0], request.batch, request.prompt_tokens)
    refuse_fixed_sizes(ports[-1], request.batch, 1)
    precision = "fp16" if "float16" in types else "fp32"
    return _Model(decoder, ports, f"{precision}, quantized" if quantized else precision, rounds, may_round)


def _settings(files: DecoderFiles) -> object:
    if not files.config:
        return {}
    try:
        return json.loads(decode(Path(files.config).read_bytes(), files.config).text)
    except ValueError as error:
        raise SetupError(f"{files.config} is not JSON: {error}") from error


def _unused_dims(graph: GraphPorts, request: GenerationRequest) -> tuple[str, ...]:
    """Only the axes of the cache that count neither rows nor tokens can be set."""
    settable = {axis for port in graph.pasts for axis in (port.dims or ())[1:] if "past" not in str(axis)}
    return tuple(name for name in request.dims if name not in settable)


def _prompt_of(request: GenerationRequest, vocabulary: int) -> Array:
    """Draw the tokens, or cut them from the text, which repeats. Each row starts at another place."""
    random = np.random.RandomState(request.seed % 2**32)
    if not request.text_tokens:
        return random.randint(vocabulary, size=(request.batch, request.prompt_tokens))
    text = np.array(request.text_tokens)
    if text.max() >= vocabulary:
        cause = f"the prompt has the token {text.max()}, and the model knows only {vocabulary}"
        raise SetupError(cause, "Name the model's own tokenizer as `tokenizer`.")
    starts = np.arange(request.batch) * max(1, len(text) // request.batch)
    prompt: Array = text[(starts[:, None] + np.arange(request.prompt_tokens)) % len(text)]
    return prompt


def fill(request: GenerationRequest, folder: Path) -> None:
    """Write the prompt and the reference into a folder. Raises `SetupError`."""
    try:
        _Maker(request, folder).make()
    except EngineFailure as failure:
        sizes = f"{request.new_tokens} tokens after {request.prompt_tokens}, at a batch of {request.batch}"
        remedy = "Check that the model has that many positions, and that `dims` fits it."
        positions = positions_in(_settings(request.model))
        if positions and positions < request.prompt_tokens + request.new_tokens:
            remedy = f"The model has {positions:,} positions, so ask for fewer tokens."
        raise SetupError(f"the reference cannot generate {sizes}: {failure.message}", remedy) from failure
    except OSError as error:
        raise SetupError(f"cannot make the prompt and reference: {error}") from error


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)  # its errors are raised too
    serve(GenerationRequest, fill)
