"""Import `executor` from here into a module whose tests are to run under Apptainer too."""

import pytest


@pytest.fixture(params=["local", *(pytest.param(name, marks=pytest.mark.slow) for name in ("docker", "apptainer"))])
def executor(request):
    return request.param
