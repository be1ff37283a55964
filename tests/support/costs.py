"""Judging what statements cost PostgreSQL."""

from runroster.benchmarks.costs import ExplainedDatabase, pages_read, rows_read, steps

__all__ = ["ExplainedDatabase", "above"]


def above(plans, rows, pages):
    """A description of each plan that went through more rows in one step, or more pages in all, than these."""
    found = set()
    for plan in plans:
        cost = max(map(rows_read, steps(plan))), pages_read(plan["Plan"])
        if cost[0] > rows or cost[1] > pages:
            indexes = [step["Index Name"] for step in steps(plan) if "Index Name" in step]
            found.add(f"{cost} {indexes} {' '.join(plan['Query Text'].split())[:300]}")
    return found
