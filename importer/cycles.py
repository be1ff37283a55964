"""Finding the tasks that wait for themselves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping


def find(blockers: Mapping[str, list[str]]) -> list[str]:
    """The tasks on a cycle. One that only waits for a cycle, holds one up, or does both, is not among them.

    This is Kosaraju's method: in the reverse of the order in which a search finishes with the tasks, a search
    against the edges reaches only those that share a cycle with its start.
    """
    blocked: defaultdict[str, list[str]] = defaultdict(list)
    for task_id, its_blockers in blockers.items():
        for blocker in its_blockers:
            blocked[blocker].append(task_id)
    if not blocked:
        return []
    seen: set[str] = set()
    finished = [task_id for start in blockers for task_id in _search(blockers, start, seen)]
    seen.clear()
    found: list[str] = []
    for start in reversed(finished):
        group = list(_search(blocked, start, seen))
        if len(group) > 1 or (group and start in blocked.get(start, ())):
            found += group
    return found


def _search(edges: Mapping[str, list[str]], start: str, seen: set[str]) -> Iterator[str]:
    """The unseen nodes that `start` leads to, each after those that it leads to. It needs no recursion."""
    path = [] if start in seen else [(start, iter(edges.get(start, ())))]
    seen.add(start)
    while path:
        following = next((node for node in path[-1][1] if node not in seen), None)
        if following is None:
            yield path.pop()[0]
        else:
            seen.add(following)
            path.append((following, iter(edges.get(following, ()))))
