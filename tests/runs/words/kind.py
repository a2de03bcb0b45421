from pathlib import Path

from runner.errors import SetupError
from runner.kinds.interface import Kind
from runner.kinds.work import Command
from runner.records import Metric, Status, Verdict


class WordCountKind(Kind):
    def prepare(self, job, runtime):
        if not Path(job.work.settings["path"]).is_file():
            raise SetupError("the text does not exist")
        return WordCount(job)

    def preview(self, job, context):
        return WordCount(job).begin(context).command


class WordCount:
    def __init__(self, job):
        self.settings = job.work.settings

    def begin(self, context):
        path = context.mount(Path(self.settings["path"]), at="/text")
        return WordCountLaunch(Command(("wc", "-w", path), workdir="/"), self.settings["expected"])


class WordCountLaunch:
    def __init__(self, command, expected):
        self.command, self.expected, self.output = command, expected, b""

    def read(self, lines):
        self.output += lines

    def judge(self, ending):
        words = int(self.output.split()[0])
        metrics = {"words": Metric(words, "words", "higher")}
        if words != self.expected:
            return Verdict(Status.FAIL, f"it has {words} words, not {self.expected}", metrics=metrics)
        return Verdict(Status.PASS, metrics=metrics)


KIND = WordCountKind()
