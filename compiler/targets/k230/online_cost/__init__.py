"""Auto-merge, and the costs that decide it: the timing model's, or those that a server measures."""

from __future__ import annotations

from compiler.targets.k230.schedule.analytic import AnalyticCosts
from compiler.targets.k230.schedule.merge import Merger

__all__ = ["Merger", "merger"]


def merger(cost_server: str | None) -> Merger:
    """For one compile. `cost_server` is the operator's URL."""
    if not cost_server:
        return Merger(AnalyticCosts())
    from compiler.targets.k230.online_cost.client import CostServer  # most compiles need no HTTP client
    from compiler.targets.k230.online_cost.online import OnlineCosts

    return Merger(OnlineCosts(CostServer(cost_server)))
