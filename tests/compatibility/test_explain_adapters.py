"""The renamed fields and parameters of reports, analysis and `dlm explain`, called as in dlm 1.0."""

import importlib

from tests.rigs.reports import model_row


def old(module):
    return importlib.import_module(f"runner.{module}")


def test_estimates_and_columns_take_and_give_their_old_fields():
    estimates = old("analysis.estimates")
    estimate = estimates.Estimate(shift=1.0, low=0.5, high=2.0, chance=0.01)
    sample = estimates.Sample(before=[1.0] * 3, after=[1.0] * 3, paired=True, least_noise=0.5)

    assert estimates.widest(estimate, estimate).chance == 0.01
    assert (sample.least_noise, estimates.noise_of(sample).variance) == (0.5, 0.25)
    assert old("reports.table.columns").Column("model", least=3).least == 3


def test_the_parts_of_an_explanation_take_and_give_their_old_fields():
    inquiry = old("explain.inquiry").Inquiry(lab="lab", case=1, job=2, symptom=3, confirmation=4, toggles={})
    specimen = old("explain.specimens").Specimen(workshop="workshop", cut="cut", sighting="sighting")
    notes = old("explain.inquiry").Notes(None)
    notes.specimen = specimen

    assert (inquiry.lab, notes.reduced.workshop, notes.specimen.sighting) == ("lab", "workshop", "sighting")


def test_rows_are_described_by_their_old_functions():
    rows = [model_row("m", "fail", reason=f"it differs by {number}") for number in (1, 2)]

    assert len(old("reports.failures").causes_of(rows, whatever_the_numbers=True)) == 1
    assert old("reports.rows").timing_figures(rows[0])["latency"] == "p50 1.90 ms"
