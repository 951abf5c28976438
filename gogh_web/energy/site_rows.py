"""The breakdowns of the whole site's energy. Each is read only when it is asked for."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Node
from gogh_web.energy.breakdowns import job_rows, most_first, named_rows, rest_rows, row_of
from gogh_web.energy.figures import FOREIGN, NAMED, HostEnergy, Row
from gogh_web.energy.models import AccountTally, HostTally, NodeTally, OwnerTally, TypeTally
from gogh_web.energy.reading import Reading, Sums, regrouped

UNKNOWN_ACCOUNT = "(unknown)"


class SiteRows:
    """As the viewer may see them. Use it inside its reading's snapshot."""

    def __init__(self, reading: Reading, viewer: User, most_jobs: int | None) -> None:
        self.reading = reading
        self._prices, self._viewer, self._most_jobs = reading.prices, viewer, most_jobs
        self._by_type = reading.sums(TypeTally, "gpu_type")
        self.whole = Sums(self._by_type.values())

    @cached_property
    def gpu_types(self) -> list[Row]:
        by_type = self._by_type.items()
        return most_first([row_of(self._prices, NAMED, name, sums) for (name,), sums in by_type])

    @cached_property
    def users(self) -> list[Row]:
        by_user = regrouped(self._by_owner, lambda key: key[0])
        return named_rows(self._prices, by_user, User, "username") + self._unowned

    @cached_property
    def projects(self) -> list[Row]:
        by_project = regrouped(self._by_owner, lambda key: key[1])
        return named_rows(self._prices, by_project, Project, "name") + self._unowned

    @property
    def jobs(self) -> Iterator[Row]:
        """In no order."""
        return job_rows(self.reading, self.whole, self._in_view, self._most_jobs)

    @cached_property
    def nodes(self) -> list[Row]:
        by_node = _joined(self._boards, self._hosts, lambda key: key[0])
        return named_rows(self._prices, by_node, Node, "name")

    @cached_property
    def days(self) -> list[Row]:
        daily = self.reading.daily
        days = sorted(_joined(daily(), daily(HostTally), lambda day: day.local_date).items())
        return [row_of(self._prices, NAMED, day.isoformat(), sums) for day, sums in days]

    @cached_property
    def unix_accounts(self) -> list[Row]:
        """Admins see every account, and others the one that they are mapped to."""
        among = None if self._viewer.is_superuser else {"account": {self._viewer.unix_name} - {""}}
        by_account = self.reading.sums(AccountTally, "account", among=among)
        rows = [
            row_of(self._prices, NAMED, name or UNKNOWN_ACCOUNT, sums)
            for (name,), sums in by_account.items()
        ]
        rest = rest_rows(self._prices, self.whole, Sums(by_account.values()), FOREIGN)
        return most_first(rows) + rest

    @cached_property
    def host(self) -> HostEnergy | None:
        if not (hosts := self._hosts):
            return None
        whole, of_nodes = Sums(hosts.values()), len(self._boards.keys() | hosts.keys())
        return HostEnergy(whole["host_mj"] / 1000, len(hosts), of_nodes, whole["host_ms"] / 1000)

    @cached_property
    def _in_view(self) -> dict[str, set[Any]] | None:
        """`Job.objects.visible_to`, in terms of tallies. None is everything."""
        if self._viewer.is_superuser:
            return None
        project_ids = set(self._viewer.projects.values_list("pk", flat=True))
        return {"user_id": {self._viewer.pk}, "project_id": project_ids}

    @cached_property
    def _by_owner(self) -> dict[tuple[Any, ...], Sums]:
        return self.reading.sums(OwnerTally, "user_id", "project_id", among=self._in_view)

    @cached_property
    def _unowned(self) -> list[Row]:
        return rest_rows(self._prices, self.whole, Sums(self._by_owner.values()))

    @cached_property
    def _boards(self) -> dict[tuple[Any, ...], Sums]:
        return self.reading.sums(NodeTally, "node_id")

    @cached_property
    def _hosts(self) -> dict[tuple[Any, ...], Sums]:
        return self.reading.sums(HostTally, "node_id")


def _joined(
    boards: Mapping[Any, Sums], hosts: Mapping[Any, Sums], key: Callable[[Any], Any]
) -> dict[Any, Sums]:
    both = {(0, old): sums for old, sums in boards.items()}
    both |= {(1, old): sums for old, sums in hosts.items()}
    return regrouped(both, lambda tagged: key(tagged[1]))
