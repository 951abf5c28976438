"""Answers a question: the search, then the comparisons, the curve, the hints and the advice."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

from scheduler.planning import wording
from scheduler.planning.answer import Answer, CurvePoint, Leaning, Option
from scheduler.planning.hints import hints_for
from scheduler.planning.market import Basket
from scheduler.planning.problem import Problem
from scheduler.planning.question import Question
from scheduler.planning.replacement import replacements
from scheduler.planning.replays import Replay
from scheduler.planning.search import Search
from scheduler.planning.side_replays import Order, SideReplays, second_process
from scheduler.planning.speeds import ModelOf, trained
from scheduler.simulation.servers import gpu_counts

Progress = Callable[[float, str], None]

OTHER_BUDGETS = (0.5, 0.75, 1.5, 2.0)
_RUNNERS_UP = 3
_FEW_JOBS = 20
# A tick is a round of the simulator, or a solve. This many take a step half of its way.
_TICKS = 5000
_TICKS_A_REPORT = 20


def answer(
    question: Question,
    progress: Progress | None = None,
    model_of: ModelOf | None = None,
    uses_two_cores: bool = False,
) -> Answer:
    """`progress` is told the share done and the step, often, and may raise to cancel.

    `model_of` gives the networks for a Catalog, if gaps are estimated. By default it trains them.
    If it `uses_two_cores`, it may spawn a process, and the answer is the same.
    """
    planning = _Planning(question, progress or (lambda share, step: None), model_of or trained)
    return planning.run(uses_two_cores)


class _Planning:
    def __init__(self, question: Question, progress: Progress, model_of: ModelOf) -> None:
        self._progress = progress
        self._budget = question.budget
        self._begin("Reading the workload, and estimating what was never run", 0.0, 0.0)
        self._problem = Problem(question, model_of)
        self._market = self._problem.market
        self._search = Search(self._problem, self._tick)
        self._at_low_end: dict[Basket, Replay] = {}

    def run(self, uses_two_cores: bool) -> Answer:
        problem, market, search, budget = self._problem, self._market, self._search, self._budget
        owned_only = market.owned if problem.owned and search.pace(market.owned) else None
        equal_spend = search.choose_equal_spend()
        new_types = problem.speeds.new_types
        measured = [n for n in market.offered if market.lots[n].gpu_type not in new_types]
        with second_process(search.replayer) if uses_two_cores else nullcontext() as submit:
            side = SideReplays(search.replayer, submit, self._tick)
            self._order(side, equal_spend, owned_only)
            self._find_the_best(side, measured)
            self._replay_the_rest(side)
        single = search.best_single_type()
        best = search.winner([single, equal_spend])
        self._begin("Working out the hints", 0.95, 1.0)
        question = problem.question
        runners_up = sorted(self._runners_up(best, search.ranked(budget)), key=search.score)
        return Answer(
            budget=budget,
            is_hourly=question.is_hourly,
            currency=question.prices.currency,
            horizon_years=question.horizon_years,
            owned=dict(gpu_counts(problem.owned)),
            jobs=len(problem.stream.jobs),
            jobs_replayed=len(search.replayer.sample.jobs),
            plan=self._option(best),
            runners_up=list(map(self._option, runners_up)),
            best_single_type=self._option(single) if single else None,
            equal_spend=self._option(equal_spend) if equal_spend else None,
            owned_only=self._option(owned_only) if owned_only else None,
            curve=list(self._curve(best)),
            hints=hints_for(best, problem),
            leaning=self._leaning(best, measured),
            replacements=list(replacements(best, search.replays[best], problem)),
            notes=[*problem.notes, *self._notes(best)],
        )

    def _find_the_best(self, side: SideReplays, measured: list[int]) -> None:
        search = self._search
        self._begin("Replaying the plans of one type", 0.15, 0.3)
        search.try_single_types()
        self._begin("Replaying the solver's plans", 0.3, 0.45)
        search.try_proposals()
        if measured and measured != self._market.offered:
            self._order(side, search.choose_another(self._budget, measured))
        self._begin("Trying plans near the best", 0.45, 0.6)
        search.improve()
        search.trim()

    def _replay_the_rest(self, side: SideReplays) -> None:
        """The likely winner at its low end, the other budgets, and the runners-up to their ends."""
        search = self._search
        self._begin("Planning for other budgets", 0.6, 0.95)
        likely = search.winner([search.best_single_type()])
        if search.replays[likely].estimated_time_share:
            self._order(side, likely, at_low_end=True)
        for factor in OTHER_BUDGETS:
            self._order(side, search.choose_another(factor * self._budget, self._market.offered))
        for basket in self._runners_up(likely, search.standings()):
            search.judge(basket)
        for (basket, _, at_low_end), replay in side.collect().items():
            (self._at_low_end if at_low_end else search.replays).setdefault(basket, replay)

    def _order(self, side: SideReplays, *baskets: Basket | None, at_low_end: bool = False) -> None:
        for basket in filter(None, baskets):
            is_wanted = at_low_end or basket not in self._search.replays
            if is_wanted and (pace := self._search.pace(basket)):
                side.order(Order(basket, pace, at_low_end))

    def _begin(self, step: str, share: float, until: float) -> None:
        self._step = step, share, until
        self._ticks = 0
        self._progress(share, step)

    def _tick(self) -> None:
        """How long a step takes is not known, so its bar slows as it nears the end."""
        step, share, until = self._step
        self._ticks += 1
        if self._ticks % _TICKS_A_REPORT == 0:
            self._progress(share + (until - share) * self._ticks / (self._ticks + _TICKS), step)

    def _option(self, basket: Basket) -> Option:
        market = self._market
        return Option(
            market.new_gpus(basket),
            market.cost(basket),
            [market.lots[lot].item(basket[lot]) for lot in market.bought(basket)],
            market.rated_power_w(basket),
            self._search.replays[basket].figures,
        )

    def _runners_up(self, best: Basket, ranked: list[Basket]) -> list[Basket]:
        """The best of each other set of types, and then other numbers of the same types."""
        seen = [self._market.new_gpus(best)]
        different: list[Basket] = []
        alike: list[Basket] = []
        for basket in ranked:
            if (gpus := self._market.new_gpus(basket)) and gpus not in seen:
                is_alike = any(gpus.keys() == other.keys() for other in seen)
                (alike if is_alike else different).append(basket)
                seen.append(gpus)
        return [*different, *alike][:_RUNNERS_UP]

    def _curve(self, best: Basket) -> Iterator[CurvePoint]:
        for factor in sorted((0.0, 1.0, *OTHER_BUDGETS)):
            budget = factor * self._budget
            if ranked := self._search.ranked(budget):
                yield CurvePoint(budget, self._option(best if factor == 1 else ranked[0]))

    def _leaning(self, best: Basket, measured: list[int]) -> Leaning:
        problem, market, search = self._problem, self._market, self._search
        time_share, pace = search.replays[best].estimated_time_share, search.pace(best)
        low = None
        if time_share and pace:
            low = (self._at_low_end.get(best) or search.replayer.replay(best, pace, True)).figures
        unmeasured = (lot for lot in market.bought(best) if lot not in measured)
        cost = sum(market.lots[lot].price * best[lot] for lot in unmeasured)
        safe = [each for each in search.ranked(self._budget, measured) if market.bought(each)]
        return Leaning(
            problem.speeds.new_types,
            time_share,
            min(1.0, cost / market.cost(best)) if cost else 0.0,
            low,
            self._option(safe[0]) if cost and safe else None,
        )

    def _notes(self, best: Basket) -> Iterator[str]:
        problem, market, search = self._problem, self._market, self._search
        jobs, replayed = len(problem.stream.jobs), len(search.replayer.sample.jobs)
        figures, pace = search.replays[best].figures, search.pace(best)
        if jobs < _FEW_JOBS:
            yield f"The plan is fitted to {wording.counted(jobs, 'job')}: too few to buy by."
        if replayed < jobs:
            yield (
                f"{replayed:,} of the {jobs:,} jobs were replayed, at the same load. "
                "A queue model extends the figures to all of them."
            )
        if figures.jobs_unfinished:
            yield f"{wording.counted(figures.jobs_unfinished, 'job')} did not finish in the replay."
        if figures.floor_violations or figures.deadlines_missed:
            yield (
                f"{wording.counted(figures.floor_violations, 'job')} ran under a speed floor, and "
                f"{figures.deadlines_missed:,} missed a deadline. The plan is not chosen by these."
            )
        if pace and pace.capacity < problem.stream.load < float("inf"):
            yield (
                f"Work arrives {problem.stream.load / pace.capacity:.1f} times as fast as this "
                "cluster can do it, so the queue grows, and JCT depends on the trace's length."
            )
        if any(market.topped_up(best, [lot], self._budget) != best for lot in market.offered) or (
            market.cost(best) < self._budget / 2
        ):
            yield self._why_unspent(best)

    def _why_unspent(self, best: Basket) -> str:
        problem, market = self._problem, self._market
        left = f"{problem.money(self._budget - market.cost(best))} is left over"
        room_w = market.power_limit_w - market.rated_power_w(best)
        if all(market.lots[lot].rated_power_w > room_w for lot in market.offered):
            return f"{left}, since the power limit is reached."
        return (
            f"{left}: nothing that it could buy was found to finish these jobs sooner. "
            "To plan for growth, raise the demand."
        )
