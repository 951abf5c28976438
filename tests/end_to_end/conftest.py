import pytest

from tests.support.stack import FORMS, ClusterStack, EmbeddedStack


@pytest.fixture(scope="module", params=FORMS)
def stack(request, tmp_path_factory):
    """Either form, with one simulated node of two V100s and two K80s."""
    home = tmp_path_factory.mktemp(request.param)
    if request.param == "embedded":
        with EmbeddedStack(home) as embedded:
            yield embedded
    else:
        with ClusterStack(home) as cluster:
            cluster.add_simulated_node("node-a", "v100=2,k80=2")
            yield cluster
