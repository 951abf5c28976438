"""What a plan is asked with, as the command, the API and the page all give it. No database."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scheduler.catalog import Observation
from scheduler.formats.catalog_files import parse_catalog
from scheduler.formats.prices import PriceList, parse_prices
from scheduler.formats.sacct import Accounting
from scheduler.formats.traces import TraceJob, parse_jobs
from scheduler.planning.question import HORIZON_YEARS, REPLAYED_JOBS

THE_SITE = "site"
HISTORY_DAYS = 90.0


@dataclass(frozen=True)
class Options:
    """`owned` is "site", counts as in "v100=8,k80=4", or empty. `days` are of the site's history.

    With no `speed_price_w` or `electricity_price` it is the site's. `currency` is the sign or code
    that the budget was typed with, and `decimal_mark` is "point" or "comma" for the files.
    """

    budget: float
    hourly: bool = False
    owned: str = ""
    power_limit_w: float | None = None
    electricity_price: float | None = None
    horizon_years: float = HORIZON_YEARS
    demand: float = 1.0
    days: float = HISTORY_DAYS
    estimate_gaps: bool = False
    replay_jobs: int = REPLAYED_JOBS
    speed_price_w: float | None = None
    seed: int = 0
    currency: str = ""
    decimal_mark: str = ""


@dataclass(frozen=True)
class TextFile:
    """The `name` stands in messages, and tells which GPU a Zeus file is of."""

    name: str
    text: str

    def as_prices(self, decimal_mark: str) -> PriceList:
        return parse_prices(Path(self.name), self.text, decimal_mark)

    def as_rows(self, decimal_mark: str) -> list[Observation]:
        return parse_catalog(Path(self.name), self.text, decimal_mark=decimal_mark)

    def as_jobs(self, decimal_mark: str) -> Sequence[TraceJob] | Accounting:
        return parse_jobs(Path(self.name), self.text, decimal_mark)


@dataclass(frozen=True)
class Inputs:
    """With no `truth` the site's Catalog stands in, and with no `trace` its history."""

    options: Options
    prices: TextFile
    truth: Sequence[TextFile] = ()
    trace: TextFile | None = None

    @property
    def estimates_gaps(self) -> bool:
        """No site has run every workload on every type, and no file has all that a site runs."""
        return self.options.estimate_gaps or not self.truth or self.trace is None

    @property
    def needs_site(self) -> bool:
        return not self.truth or self.trace is None or self.options.owned == THE_SITE
