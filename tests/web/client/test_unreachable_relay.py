"""`gogh` gives up on a running job that it has never reached, and waits for one that it has."""

import itertools
from types import SimpleNamespace

import pytest

from gogh_client.api.errors import RefusedError
from gogh_client.cli.server import Server
from gogh_client.cli.sessions import tunnels
from gogh_common import tunnel


@pytest.fixture
def reconnect(sh, node, submit, monkeypatch):
    """Given the relay's answers, each of which takes 20 s. It joins the two ends at a None."""
    job = submit(stdin="pipe")
    node.start_jobs()
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s, sleep=lambda _: None)
    monkeypatch.setattr(tunnels, "time", clock)
    monkeypatch.setattr("gogh_web.operations.connecting.MOST_PENDING_PER_USER", 100)

    def with_answers(statuses):
        def dial(*_):
            clock.now_s += 20
            if status := next(statuses):
                raise tunnel.TunnelError("The node node-a did not answer.", status)

        monkeypatch.setattr(tunnel, "dial", dial)
        return iter(tunnels.Reconnector(Server(), job))

    return with_answers


def test_a_node_that_never_answers_is_given_up_after_a_minute(reconnect):
    with pytest.raises(RefusedError, match=r"node-a did not answer\. That was try 4\."):
        next(reconnect(itertools.repeat(504)))


def test_a_slow_start_and_a_later_outage_are_waited_for(reconnect):
    opened = reconnect(iter([504, 504, *[409] * 5, 504, 504, None, *[504] * 10, None]))
    assert [next(opened).attempt, next(opened).attempt] == [1, 1]
