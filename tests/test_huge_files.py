"""A node and a client read only as much of a file as it could rightly hold."""

from pathlib import Path

import pytest

from gogh_agent.cli.options import read_token
from gogh_agent.system.atomic_files import AgentError
from gogh_client.api import logins
from gogh_client.api.errors import LoginError
from gogh_common import hostlist

ENDLESS = Path("/dev/zero")


def test_an_endless_file_is_refused_by_name():
    with pytest.raises(AgentError, match="/dev/zero must hold the node's token"):
        read_token(ENDLESS)
    with pytest.raises(LoginError, match="/dev/zero is not JSON"):
        logins.read(ENDLESS)
    with pytest.raises(ValueError, match="/dev/zero is too large"):
        hostlist.of_option(str(ENDLESS))
