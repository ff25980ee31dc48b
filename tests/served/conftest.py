import pytest

from tests.support.models import model_folder
from tests.support.servers import serving


@pytest.fixture(scope="session")
def trtllm():
    """The production engine on the double. It is chosen by default, because it is installed."""
    launched_by_mpi = {"OMPI_COMM_WORLD_RANK": "0"}
    with serving(
        "--model", model_folder("v13"), double=True, environment=launched_by_mpi
    ) as server:
        yield server
