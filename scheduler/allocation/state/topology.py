"""Chooses among a node's free GPUs by their NVLinks and sockets.

A job gets the set with the most links, then the one that is most on one socket, and then the one
whose loss does the least harm to the sets that stay free. Sets of a node's GPUs are bit masks here,
so that all the nodes of one design share their answers.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from scheduler.allocation.common.hardware import Hardware

# One link counts for more than all the pairs that can share a socket.
_LINK = 1 << 16


class Topology:
    """Each `gpu_ids` is some free GPUs of one node."""

    def __init__(self, hardware: Hardware) -> None:
        self._wiring_of: dict[str, _Wiring] = {}
        self._bit_of: dict[str, int] = {}
        known = {g.node for g in hardware.gpus.values() if g.nvlink_peers or g.socket is not None}
        for node in known:
            bits = {gpu_id: 1 << place for place, gpu_id in enumerate(hardware.gpu_ids_on[node])}
            gpus = [hardware.gpus[gpu_id] for gpu_id in bits]
            peers = [sum([bits.get(peer, 0) for peer in gpu.nvlink_peers]) for gpu in gpus]
            wiring = _wiring(tuple(peers), tuple([gpu.socket for gpu in gpus]))
            self._bit_of |= bits
            self._wiring_of |= dict.fromkeys(bits, wiring)

    def connectedness(self, gpu_ids: Sequence[str]) -> int:
        """Ranks equal numbers of GPUs: higher is better connected, and 0 is not known to be."""
        wiring = self._wiring_of.get(gpu_ids[0])
        return _connectedness(wiring, sum(map(self._bit_of.__getitem__, gpu_ids))) if wiring else 0

    def split(self, gpu_ids: list[str], count: int) -> tuple[list[str], list[str]]:
        """Those for a job that needs `count`, and the rest."""
        wiring, bit_of = self._wiring_of.get(gpu_ids[0]), self._bit_of
        if wiring is None or count == len(gpu_ids):
            return gpu_ids[:count], gpu_ids[count:]
        best = _best_set(wiring, sum(map(bit_of.__getitem__, gpu_ids)), count)
        taken = [gpu_id for gpu_id in gpu_ids if bit_of[gpu_id] & best]
        return taken, [gpu_id for gpu_id in gpu_ids if not bit_of[gpu_id] & best]


topology_of = lru_cache(maxsize=1)(Topology)


class _Wiring:
    """For each GPU, the others that it is `linked` to, and those `near` it on its socket."""

    def __init__(self, peers: tuple[int, ...], sockets: tuple[int | None, ...]) -> None:
        self.linked, self.near = [0] * len(peers), [0] * len(peers)
        for gpu, socket in enumerate(sockets):
            for other in set(range(len(peers))) - {gpu}:
                if peers[gpu] >> other & 1 or peers[other] >> gpu & 1:
                    self.linked[gpu] |= 1 << other
                if socket is not None and socket == sockets[other]:
                    self.near[gpu] |= 1 << other


_wiring = lru_cache(maxsize=1024)(_Wiring)


@lru_cache(maxsize=1 << 16)
def _connectedness(wiring: _Wiring, gpus: int) -> int:
    return sum(
        _LINK * (wiring.linked[gpu] & gpus).bit_count() + (wiring.near[gpu] & gpus).bit_count()
        for gpu in _members(gpus)
    )


@lru_cache(maxsize=1 << 16)
def _best_set(wiring: _Wiring, free: int, count: int) -> int:
    """A set is grown from each GPU, but from only one of those that have the same neighbours."""
    seeds: dict[tuple[int, int], int] = {}
    for gpu in _members(free):
        own = 1 << gpu
        seeds.setdefault((wiring.linked[gpu] & free | own, wiring.near[gpu] & free | own), gpu)
    grown = dict.fromkeys(_grow(wiring, free, seed, count) for seed in seeds.values())
    return min(grown, key=lambda gpus: (-_connectedness(wiring, gpus), _harm(wiring, free, gpus)))


def _grow(wiring: _Wiring, free: int, seed: int, count: int) -> int:
    chosen = 1 << seed

    def promise(gpu: int) -> tuple[int, ...]:
        linked, near = wiring.linked[gpu] & free, wiring.near[gpu] & free
        return (
            (linked & chosen).bit_count(),
            min((linked & ~chosen).bit_count(), count - chosen.bit_count() - 1),
            (near & chosen).bit_count(),
            (linked & wiring.linked[seed]).bit_count(),
            min((near & ~chosen).bit_count(), count - chosen.bit_count() - 1),
            -linked.bit_count(),
        )

    for _ in range(count - 1):
        chosen |= 1 << max(_members(free & ~chosen), key=promise)
    return chosen


def _harm(wiring: _Wiring, free: int, taken: int) -> tuple[int, int]:
    """The links to GPUs that stay free, and then the pairs on a socket that are parted.

    A link counts once more for each triangle that it is in. That keeps a cube mesh's quads whole.
    """
    left, linked = free & ~taken, wiring.linked
    links = sum(
        1 + (linked[gpu] & linked[other] & free).bit_count()
        for gpu in _members(taken)
        for other in _members(linked[gpu] & left)
    )
    return links, sum((wiring.near[gpu] & left).bit_count() for gpu in _members(taken))


def _members(gpus: int) -> Iterator[int]:
    return (gpu for gpu in range(gpus.bit_length()) if gpus >> gpu & 1)
