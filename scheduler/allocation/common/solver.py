"""Runs HiGHS through PuLP, within one round's time."""

from typing import Any

import highspy
import pulp

_MAX_NODES = 200
# Beyond this, the interior-point method with its crossover is several times faster.
_MOST_ROWS_FOR_SIMPLEX = 500


class SolverError(RuntimeError):
    """The solver ended without a solution."""


class Solver:
    """`time_limit_s` is for all its solves together. With None, only the node count stops one."""

    def __init__(self, time_limit_s: float | None) -> None:
        self._time_left_s = time_limit_s

    def relax(self, model: pulp.LpProblem) -> None:
        """Solve with fractions allowed."""
        method = "ipm" if model.numConstraints() > _MOST_ROWS_FOR_SIMPLEX else "simplex"
        if not self._run(model, mip=False, presolve="off", solver=method):
            raise SolverError("the relaxation ran out of time")

    def solve(self, model: pulp.LpProblem, gap: float) -> bool:
        """Solve in whole numbers, and say whether the result is within `gap` of the optimum."""
        return self._run(model, gapRel=0, gapAbs=gap, mip_max_nodes=_MAX_NODES)

    def _run(self, model: pulp.LpProblem, **options: Any) -> bool:
        model.solve(_Highs(msg=False, threads=1, timeLimit=self._time_left_s, **options))
        if self._time_left_s is not None:
            self._time_left_s = max(0.0, self._time_left_s - model.solverModel.getRunTime())
        # `status` says Optimal for a solve that was cut off too. Only `sol_status` tells.
        if model.sol_status not in (pulp.LpSolutionOptimal, pulp.LpSolutionIntegerFeasible):
            raise SolverError(pulp.LpSolution[model.sol_status])
        return bool(model.sol_status == pulp.LpSolutionOptimal)


class _Highs(pulp.HiGHS):
    def findSolutionValues(self, lp: pulp.LpProblem) -> tuple[int, int]:
        """PuLP reads the values of a solve that met its node limit, but has no status for it."""
        if lp.solverModel.getNumRow() != lp.numConstraints():  # PuLP does not notice a refused row
            raise SolverError("a coefficient is out of range")
        try:
            return super().findSolutionValues(lp)
        except KeyError:
            found = lp.solverModel.getInfo().primal_solution_status
            if found == highspy.SolutionStatus.kSolutionStatusFeasible:
                return pulp.LpStatusOptimal, pulp.LpSolutionIntegerFeasible
            return pulp.LpStatusNotSolved, pulp.LpSolutionNoSolutionFound
