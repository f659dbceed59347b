"""An integer program, solved by HiGHS. Its effort is bounded by work and not by time, so that decisions replay."""

from collections.abc import Mapping, Sequence
from typing import Final

_MOST_BRANCHES: Final = 30
_GAP: Final = 0.002

Row = tuple[Mapping[int, float], float]  # coefficients by variable, and the most that their sum may be


def minimise(costs: Sequence[float], most: Sequence[float], rows: Sequence[Row]) -> list[int] | None:
    """Whole numbers from 0 to `most` with a low total cost. None if it found none that satisfy the rows."""
    import highspy  # it takes a tenth of a second, and most cycles do not need it

    starts, indexes, values, bounds = [0], list[int](), list[float](), []
    for coefficients, bound in rows:
        # Bytes and pod slots differ by too many orders of magnitude for the solver's tolerances.
        scale = max(map(abs, coefficients.values()), default=0) or 1
        for variable, coefficient in coefficients.items():
            if abs(coefficient) > scale * 1e-8:
                indexes.append(variable)
                values.append(coefficient / scale)
        starts.append(len(indexes))
        bounds.append(bound / scale)
    model = highspy.HighsLp()
    model.num_col_, model.num_row_ = len(costs), len(rows)
    model.col_cost_, model.col_lower_, model.col_upper_ = list(costs), [0.0] * len(costs), list(most)
    model.row_lower_, model.row_upper_ = [-highspy.kHighsInf] * len(rows), bounds
    model.integrality_ = [highspy.HighsVarType.kInteger] * len(costs)
    model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    model.a_matrix_.start_, model.a_matrix_.index_, model.a_matrix_.value_ = starts, indexes, values

    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    options = {
        "output_flag": False,
        "threads": 1,
        "mip_max_nodes": _MOST_BRANCHES,
        "mip_rel_gap": _GAP,
        "mip_allow_restart": False,
        "mip_heuristic_run_rins": False,
        "mip_heuristic_run_rens": False,
        "mip_heuristic_run_root_reduced_cost": False,
        "mip_heuristic_run_feasibility_jump": False,
        "mip_pscost_minreliable": 0,
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    solver.passModel(model)
    if solver.run() == highspy.HighsStatus.kError:
        # HiGHS has one pool of threads for the process, and the program that embeds us may have started it.
        solver.setOptionValue("threads", 0)
        solver.run()
    if solver.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
        return None
    return [round(value) for value in solver.getSolution().col_value]
