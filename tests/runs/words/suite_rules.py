from runner.specs.job import CustomSpec
from runner.suite.rules import SuiteRules
from runner.suite.value_types import PATH, Key, whole_number


class WordCountRules(SuiteRules):
    keys = (
        Key("count_words", PATH, "The text whose words are counted."),
        Key("expected_words", whole_number(0), "How many it should have."),
    )
    markers = ("count_words",)

    def make_spec(self, values, around):
        return CustomSpec("words", {"path": values["count_words"], "expected": values.get("expected_words", 0)})


RULES = WordCountRules()
