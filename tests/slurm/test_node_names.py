"""Which names a job's nodes get, and what a step is given for a name that only the first knows."""

import socket
import threading

import pytest

from gogh_agent.slurm.node_names import Nodes, redirect
from gogh_agent.system import network

A, B, OWN = "10.0.0.1", "10.0.0.2", "127.0.1.1"


def view(known):
    unknown = {name: [] for name in ("ada", "bob", "ada.lab", "bob.lab")}
    return {**unknown, A: [A], B: [B], **{name: [address] for name, address in known.items()}}


@pytest.mark.parametrize(
    ("hostnames", "on_first", "on_second", "names", "first_only"),
    [
        ("ada bob", {"ada": A, "bob": B}, {"ada": A, "bob": B}, "ada bob", []),
        ("ada bob", {"ada": OWN, "bob": B}, {"ada": A, "bob": OWN}, "ada bob", [OWN]),
        ("ada bob", {"ada": OWN}, {"bob": OWN}, f"{A} {B}", [OWN, "ada"]),
        ("ada bob", {"ada": A}, {"ada": A, "bob": B}, f"ada {B}", []),
        ("ada bob", {"bob": B}, {"ada": A, "bob": B}, f"{A} bob", []),
        ("ada bob", {"ada": "10.9.0.1"}, {"ada": "10.9.0.1"}, f"{A} {B}", []),
        ("ada ada", {"ada": OWN}, {"ada": OWN}, f"{A} {B}", [OWN, "ada"]),
        ("ada.lab bob", {"ada.lab": A, "ada": A}, {"ada.lab": A, "ada": A}, f"ada {B}", []),
        ("ada.lab bob", {"ada.lab": A, "ada": A}, {"ada.lab": A}, f"ada.lab {B}", ["ada"]),
    ],
)
def test_a_node_goes_by_a_name_only_if_that_leads_every_node_to_its_address(
    hostnames, on_first, on_second, names, first_only
):
    nodes, views = Nodes([A, B], hostnames.split()), [view(on_first), view(on_second)]
    assert (nodes.names(views), nodes.first_only(views)) == (names.split(), first_only)


def test_two_nodes_on_one_machine_share_its_name_and_its_loopback():
    nodes, views = Nodes([A, A], ["ada", "ada"]), [view({"ada": OWN})] * 2
    assert (nodes.names(views), nodes.first_only(views)) == (["ada", "ada"], [])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["--master_addr", "ada"], ["--master_addr", A]),
        (["MASTER_ADDR=ada", "URL=tcp://ada:29500"], [f"MASTER_ADDR={A}", f"URL=tcp://{A}:29500"]),
        (["run --rdzv-endpoint='ada' x"], [f"run --rdzv-endpoint='{A}' x"]),
        ([f"head_ip={OWN}", ""], [f"head_ip={A}", ""]),
    ],
)
def test_a_step_gets_the_first_nodes_address_and_is_told_why(given, expected):
    words, (warning,) = redirect(given, [OWN, "ada"], A)
    assert words == expected
    assert ("/etc/hosts" if OWN in given[0] else "do not know this one as ada") in warning


def test_other_uses_of_the_name_are_left_alone():
    words = ["ada", "--out=runs/ada", "ada:0", "nevada:8080", "--master_addr=ada2", f"{OWN}0"]
    assert redirect(words, [OWN, "ada"], A) == (words, [])


def test_localhost_is_never_replaced_but_is_warned_of_as_a_master():
    assert redirect(["localhost:8080"], ["localhost"], A) == (["localhost:8080"], [])
    words, (warning,) = redirect(["MASTER_ADDR=127.0.0.1"], ["127.0.0.1"], A)
    assert words == ["MASTER_ADDR=127.0.0.1"]
    assert "cannot reach this one as 127.0.0.1" in warning


def test_a_name_server_that_does_not_answer_delays_no_start(monkeypatch):
    answered, real = threading.Event(), socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if host == "ada":
            answered.wait()
        return real(A, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(network, "_LOOK_UP_S", 0.3)
    try:
        assert network.resolve(["ada", A]) == {"ada": [], A: [A]}
    finally:
        answered.set()
