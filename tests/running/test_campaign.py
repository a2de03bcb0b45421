"""The short form of the fault campaign, which asserts its own invariants after each fault."""

import pytest

from benchmarks.campaign import campaign_in

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    with campaign_in(tmp_path_factory.mktemp("campaign"), seed=1) as started:
        yield started


@pytest.mark.parametrize(
    ("fault", "times"),
    [
        ("kill", 6),
        ("kill_supervisor", 1),
        ("suspend", 1),
        ("restart_engine", 1),
        ("fill_disk", 2),
        ("cut_download", 1),
        ("corrupt_cache", 4),
        ("four_at_once", 1),
    ],
)
def test_no_fault_loses_a_row_or_leaves_anything(campaign, fault, times):
    before = campaign.counts["rows checked"]

    getattr(campaign, fault)(times)

    assert campaign.counts["rows checked"] > before
