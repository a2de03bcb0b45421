"""The short form of `benchmarks.false_greens`."""

from benchmarks.false_greens import misjudged


def test_scripts_of_sound_and_faulty_parts_get_the_right_colour(tmp_path, release, executor):
    wrong, cases = misjudged(tmp_path, 1, 150 if executor == "local" else 30, *release)

    assert not wrong, "\n\n".join(wrong)
    assert {case.has_fault for case in cases} == {True, False}
