"""Finds the basket whose replay has the lowest mean JCT.

The programs propose, the queue model puts the proposals in order, and the simulator judges. What
effort is left goes on trying the best baskets' neighbours. A replay is given up once it has fallen
clearly behind the best one's.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

from scheduler.planning.market import Basket, plus
from scheduler.planning.problem import Problem
from scheduler.planning.queueing import Pace, pace_of
from scheduler.planning.replays import Replay, Replayer

# In the replayer's units. It is about ten seconds of one core.
EFFORT = 1_500_000
_MODEL_EFFORT = 1_500
# Capacity is traded for running time down to these shares of the most, and multiples of the load.
_OF_CAPACITY = (0.9, 0.7)
_OF_LOAD = (1.3, 2.0)
_PROPOSALS_REPLAYED = 3
_SINGLES_REPLAYED = 2
# What the queue model puts this far behind is not worth a replay.
_HOPELESS = 1.6
_LEADERS = 3
_MOST_IN_VAIN = 16
_MOST_EFFORT_IN_VAIN = EFFORT / 4
_CHECKS = 10
# By chance alone, a replay can be behind by the time that so many jobs take.
_LUCK_IN_JOBS = 2.5
_MOST_LOTS_TRADED = 6
_TRADED_SHARES = (0.1, 0.25, 0.5, 1.0)
# Within this of the best JCT, the lowest total cost wins.
_TIE = 1.005


class Search:
    """`tick` is called whenever effort has been spent.

    `replays` are complete. The methods named `choose_` give a basket that is yet to be replayed.
    """

    def __init__(self, problem: Problem, tick: Callable[[], None]) -> None:
        self.effort = 0.0
        self.replays: dict[Basket, Replay] = {}
        self.replayer = Replayer(problem, self._spend)
        self.pace = cache(self._pace)
        self._problem = problem
        self._market = problem.market
        self._tick = tick
        self._modelled_jct_s = cache(self._model)
        self._proposed: dict[Basket, None] = {}
        # The mean JCT that each replay was heading for when it was given up.
        self._given_up: dict[Basket, float] = {}

    def judge(self, basket: Basket) -> bool:
        """Replay it, unless some job cannot run on it."""
        if basket not in self.replays and (pace := self.pace(basket)):
            self.replays[basket] = self.replayer.replay(basket, pace)
        return basket in self.replays

    def race(self, basket: Basket) -> None:
        """Replay it for as long as it may beat the best so far."""
        ranked = self.ranked(self._problem.question.budget)
        if ranked and not self.replays[ranked[0]].figures.jobs_unfinished:
            jobs = len(self.replayer.sample.jobs)
            for seen in (jobs * check // _CHECKS for check in range(1, _CHECKS)):
                if seen and (lag := self._lag(basket, ranked[0], seen)) > 1 + _LUCK_IN_JOBS / seen:
                    self._given_up[basket] = lag * self.replays[ranked[0]].figures.mean_jct_s
                    return
        self.judge(basket)

    def standings(self) -> list[Basket]:
        """All that was tried within the budget, best first, if only in part."""
        ranked = self.ranked(self._problem.question.budget)
        guessed = {basket: (0, jct_s, 0.0) for basket, jct_s in self._given_up.items()}
        scores = guessed | {basket: self.score(basket) for basket in ranked}
        return sorted(scores, key=scores.__getitem__)

    def score(self, basket: Basket) -> tuple[int, float, float]:
        figures = self.replays[basket].figures
        return figures.jobs_unfinished, figures.mean_jct_s, figures.total_cost

    def ranked(self, budget: float, lots: Collection[int] | None = None) -> list[Basket]:
        """What was replayed, within a budget and perhaps of some lots alone, best first."""
        market = self._market
        allowed = set(market.offered if lots is None else lots)
        within = (basket for basket in self.replays if market.admits(basket, budget))
        return sorted((b for b in within if allowed >= set(market.bought(b))), key=self.score)

    def best_single_type(self) -> Basket | None:
        market, ranked = self._market, self.ranked(self._problem.question.budget)
        return next((basket for basket in ranked if len(market.new_gpus(basket)) == 1), None)

    def winner(self, rivals: Iterable[Basket | None]) -> Basket:
        """The cheapest of those that are as good as the best, and no worse than any rival."""
        ranked = self.ranked(self._problem.question.budget)
        unfinished, jct_s, _ = self.score(ranked[0])
        bar = min([(unfinished, _TIE * jct_s), *(self.score(each)[:2] for each in rivals if each)])
        tied = (basket for basket in ranked if self.score(basket)[:2] <= bar)
        return min(tied, key=lambda basket: self.score(basket)[2])

    def try_single_types(self) -> None:
        market, singles = self._market, self._singles(self._problem.question.budget)
        # Each type's best shape comes before any type's second.
        firsts = {next(iter(market.new_gpus(each))): each for each in reversed(singles)}
        singles.sort(key=lambda basket: basket not in firsts.values())
        self._proposed |= dict.fromkeys(singles[:_LEADERS])
        self._try(singles, _SINGLES_REPLAYED, EFFORT / 3)

    def choose_equal_spend(self) -> Basket | None:
        """On each type the same, for as many of its GPUs as that and its part of the room allow."""
        market, budget = self._market, self._problem.question.budget
        names = list(dict.fromkeys(market.lots[lot].gpu_type for lot in market.offered))
        room_w = (market.power_limit_w - market.rated_power_w(market.owned)) / len(names)
        basket = market.owned
        for name in names:
            offers = []
            for number, lot in enumerate(market.lots):
                if lot.offer and lot.gpu_type == name:
                    units = market.topped_up(market.owned, [number], budget / len(names))[number]
                    if units * lot.rated_power_w > room_w:
                        units = math.floor(room_w / lot.rated_power_w)
                    offers.append((units * lot.gpus, lot.price, number, units))
            basket = plus(basket, *max(offers)[2:])
        is_possible = market.bought(basket) and market.admits(basket, budget)
        return basket if is_possible and self.pace(basket) else None

    def try_proposals(self) -> None:
        problem, budget = self._problem, self._problem.question.budget
        load, proposals = problem.stream.load, [problem.first]
        rates = [share * problem.rate for share in _OF_CAPACITY]
        rates += [factor * load for factor in _OF_LOAD if factor * load < 0.9 * min(rates)]
        for rate in rates:
            self._tick()
            proposals += filter(
                None, [problem.programs.quickest(budget, self._market.offered, rate)]
            )
        proposals = self._in_order(self._spent(basket, budget) for basket in proposals)
        self._proposed = dict.fromkeys(proposals) | self._proposed
        climbed = self._climbed(self._in_order(self._proposed)[0])
        self._try(self._in_order([climbed, *proposals]), _PROPOSALS_REPLAYED, 2 * EFFORT / 3)

    def choose_another(self, budget: float, lots: Collection[int]) -> Basket | None:
        """For another budget or fewer lots, whichever proposal is modelled best."""
        market, proposals = self._market, []
        if found := self._problem.programs.most_served(budget, lots):
            proposals.append(self._spent(found[0], budget))
        for like in (*self.ranked(self._problem.question.budget)[:1], *self._proposed):
            if (own := market.bought(like)) and set(own) <= set(lots):
                proposals.append(self._scaled(like, budget))
        return next(iter(self._in_order(proposals)), None)

    def improve(self) -> None:
        """Until the effort is spent, or many replays in a row have gained next to nothing."""
        promising = cache(self._promising)
        bar, in_vain, until_effort = (math.inf, math.inf), 0, 0.0
        while self.effort < EFFORT:
            unfinished, jct_s, _ = self.score(self.ranked(self._problem.question.budget)[0])
            if (unfinished, jct_s) < bar:
                bar, in_vain = (unfinished, jct_s / _TIE), 0
                until_effort = self.effort + _MOST_EFFORT_IN_VAIN
            if in_vain >= _MOST_IN_VAIN or self.effort >= until_effort:
                return
            tried = self.standings()
            near = (each for leader in tried[:_LEADERS] for each in promising(leader))
            if not (basket := next((each for each in near if each not in tried), None)):
                return
            self.race(basket)
            in_vain += 1

    def trim(self) -> None:
        """Try the best basket without the GPUs that its replay never used."""
        basket = self.ranked(self._problem.question.budget)[0]
        market, most = self._market, self.replays[basket].most_in_use
        spare = {name: -most.get(name, 0) for name in market.new_gpus(basket)}
        for lot, units in market.held(basket):
            if lot.gpu_type in spare:
                spare[lot.gpu_type] += lot.gpus * units
        for number in market.bought(basket):
            lot = market.lots[number]
            units = min(basket[number], max(0, spare[lot.gpu_type]) // lot.gpus)
            spare[lot.gpu_type] -= units * lot.gpus
            basket = plus(basket, number, -units)
        self.judge(basket)

    def _spend(self, effort: float) -> None:
        self.effort += effort
        self._tick()

    def _pace(self, basket: Basket) -> Pace | None:
        self._spend(_MODEL_EFFORT)
        return pace_of(basket, self._problem.programs, self._problem.stream)

    def _model(self, basket: Basket) -> float:
        pace = self.pace(basket)
        return self._problem.stream.times(pace).mean_jct_s if pace else math.inf

    def _lag(self, basket: Basket, leader: Basket, seen: int) -> float:
        """The time that its jobs have taken over the leader's, when so many have arrived.

        That is less as far as the queue model expects it to catch up, as many slow GPUs do on a
        few fast ones once a queue has formed.
        """
        sample = self.replayer.sample
        until_s, spent_s, yet_to_come = sample.arrivals_s[seen], [], []
        for each in (basket, leader):
            pace = self.pace(each)
            assert pace
            spent_s.append(self.replayer.time_spent_s(each, until_s))
            modelled_s = sample.time_spent_s(sample.ends_s(pace), until_s)
            yet_to_come.append(self._modelled_jct_s(each) / (modelled_s or 1.0))
        if not spent_s[1]:
            return 1.0
        return spent_s[0] / spent_s[1] * min(1.0, yet_to_come[0] / yet_to_come[1])

    def _in_order(self, baskets: Iterable[Basket]) -> list[Basket]:
        return sorted(filter(self.pace, dict.fromkeys(baskets)), key=self._modelled_jct_s)

    def _try(self, baskets: list[Basket], surely: int, until_effort: float) -> None:
        for number, basket in enumerate(baskets):
            is_hopeful = self._modelled_jct_s(basket) < _HOPELESS * self._modelled_jct_s(baskets[0])
            if number == 0 or (is_hopeful and (number < surely or self.effort < until_effort)):
                self.race(basket)

    def _singles(self, budget: float) -> list[Basket]:
        """All on one lot, with what is left over on the type's others."""
        market, singles = self._market, []
        for number in market.offered:
            name = market.lots[number].gpu_type
            others = (lot for lot in market.offered if market.lots[lot].gpu_type == name)
            singles.append(market.topped_up(market.owned, [number], budget))
            if singles[-1][number] < market.lots[number].most or self._ran_out(number):
                singles.append(market.topped_up(singles[-1], others, budget))
        return self._in_order(filter(market.bought, singles))

    def _ran_out(self, number: int) -> bool:
        lot = self._market.lots[number]
        available = lot.offer.available if lot.offer else None
        return available is not None and (lot.most + 1) * lot.gpus > available

    def _spent(self, basket: Basket, budget: float) -> Basket:
        """With what is left of the budget on more of the same."""
        return self._market.topped_up(basket, self._market.bought(basket), budget)

    def _scaled(self, like: Basket, budget: float) -> Basket:
        market, basket = self._market, self._market.owned
        factor = min(budget / market.cost(like), self._room_factor(like))
        for number in market.bought(like):
            units = min(math.floor(like[number] * factor), market.lots[number].most)
            if market.admits(larger := plus(basket, number, units), budget):
                basket = larger
        return market.topped_up(basket, market.bought(like), budget)

    def _room_factor(self, basket: Basket) -> float:
        market = self._market
        owned_w = market.rated_power_w(market.owned)
        new_w = market.rated_power_w(basket) - owned_w
        return (market.power_limit_w - owned_w) / new_w if new_w else math.inf

    def _climbed(self, basket: Basket) -> Basket:
        """The best that the queue model finds by going from neighbour to neighbour."""
        until_effort = self.effort + EFFORT / 6
        while self.effort < until_effort:
            best = self._in_order([basket, *self._neighbours(basket)])[0]
            if self._modelled_jct_s(best) * _TIE > self._modelled_jct_s(basket):
                break
            basket = best
        return basket

    def _promising(self, basket: Basket) -> list[Basket]:
        bar_s = _HOPELESS * self._modelled_jct_s(basket)
        neighbours = self._in_order(self._neighbours(basket))
        return [each for each in neighbours if self._modelled_jct_s(each) < bar_s]

    def _neighbours(self, basket: Basket) -> Iterator[Basket]:
        """Some units of one lot traded for another, with the change spent or kept."""
        market, budget = self._market, self._problem.question.budget
        held = market.bought(basket)
        proposed = (lot for each in self._proposed for lot in market.bought(each))
        lots = list(dict.fromkeys((*held, *proposed, *market.offered)))[:_MOST_LOTS_TRADED]
        for lot in lots:
            yield market.topped_up(basket, [lot], budget)
        for sold in held:
            counts = {1, 2, *(math.ceil(share * basket[sold]) for share in _TRADED_SHARES)}
            for lot in lots:
                for_one = math.ceil(market.lots[lot].price / market.lots[sold].price)
                for units in sorted({*counts, for_one}):
                    if lot != sold and units <= basket[sold]:
                        traded = market.topped_up(plus(basket, sold, -units), [lot], budget)
                        yield traded
                        yield market.topped_up(traded, [sold, *held], budget)
