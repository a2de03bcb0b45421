"""The process that runs `onnx.reference`. It writes each answer as soon as it has it, since its time may run out."""

from __future__ import annotations

import resource
import signal
import warnings
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from runner.accuracy.opinion.answering import Answerer
from runner.accuracy.opinion.records import ANSWERS_FILE, CLOSER_LOOK_S, Answer, Question, outputs_file
from runner.support.cached_child import serve
from runner.support.files import write_atomically

_MAX_MEMORY_BYTES = 4 << 30


def _fill(question: Question, folder: Path) -> None:
    _limit_memory()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")

    @cache  # so that it happens once
    def allow_closer_look() -> None:
        signal.setitimer(signal.ITIMER_PROF, max(CLOSER_LOOK_S, question.processor_s))

    answerer = Answerer(question, folder, allow_closer_look)
    # The signal's default action ends the process, also in the middle of a call to numpy.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, question.processor_s)
    answers: list[Answer] = []
    for number, sample in enumerate(question.samples):
        answers.append(answerer.answer(sample, folder / outputs_file(number)))
        write_atomically(folder / ANSWERS_FILE, msgspec.json.encode(answers))


def _limit_memory() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > _MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, hard))


if __name__ == "__main__":
    serve(Question, _fill)
