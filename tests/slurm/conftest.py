import pytest

from tests.rigs.slurm import two_node_cluster


@pytest.fixture(scope="session")
def rig():
    with two_node_cluster() as started:
        yield started


@pytest.fixture
def cluster(rig):
    rig.mend()
    yield rig
    rig("scancel", "--user=root")
