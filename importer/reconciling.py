"""Deciding, from what the database holds, whether each unit of a batch is added, left or put in place of ours."""

from collections import defaultdict
from typing import NamedTuple

from . import conversations, drafts, findings, orphans
from .drafts import Draft
from .holdings import Imported, Known, Taken, Use
from .reports import Reason
from .units import Unit

_NOTHING_TAKEN = Taken({}, {})


class Choices(NamedTuple):
    keep_live: frozenset[str]
    refresh: bool


def _changed(batch: list[Unit], known: Known) -> dict[str, Imported]:
    """The Conversations that were imported from other rows than the file has now."""
    return {
        unit.root_id: earlier
        for unit in batch
        if (earlier := known.conversations.get(unit.root_id)) and _differs(unit, earlier.fingerprint)
    }


def replaceable(batch: list[Unit], known: Known) -> set[str]:
    return {root for root, earlier in _changed(batch, known).items() if not earlier.is_written_to}


def _differs(unit: Unit, stored: bytes) -> bool:
    if unit.fingerprint == stored:
        return False
    bare = unit.as_first_release_read_it()
    if unit.root is None or bare.fingerprint != stored:
        return True
    # Release 0.1.0 imported these very rows, and overlooked others. That matters only if they alter the result.
    any_run = frozenset(run.id for run in unit.runs)
    then, now = (
        conversations.prepare(each, unit.root, _NOTHING_TAKEN, any_run)
        for each in (bare, unit._replace(fingerprint=stored))
    )
    return (then.values, then.findings) != (now.values, now.findings)


def other_homes(unit: Unit, known: Known) -> set[str]:
    """The other Conversations into which an import has put some of this unit's Runs or Sessions."""
    holders = known.taken(unit).holders()
    return {home for use, home in holders if use is Use.IMPORTED and home and home != unit.root_id}


def prepare(batch: list[Unit], known: Known, choices: Choices) -> list[Draft]:
    outdated = _changed(batch, known)
    replaced = replaceable(batch, known) if choices.refresh else set()
    prepared = [_prepare(unit, known, choices, outdated, replaced) for unit in batch]
    stuck = [draft.root for draft in prepared if draft.root in replaced and not draft.replaces]
    if not stuck:
        return prepared
    # A Conversation that cannot be replaced keeps its ids, which holds back those that need one of them.
    needing: defaultdict[str, list[str]] = defaultdict(list)
    for unit in batch:
        for home in other_homes(unit, known):
            needing[home].append(unit.root_id)
    while stuck:
        if (root := stuck.pop()) in replaced:
            replaced.remove(root)
            stuck += needing[root]
    return [_prepare(unit, known, choices, outdated, replaced) for unit in batch]


def _prepare(
    unit: Unit, known: Known, choices: Choices, outdated: dict[str, Imported], replaced: set[str]
) -> Draft:
    taken, root_id = known.taken(unit).without(replaced), unit.root_id
    if unit.root is None:
        return orphans.prepare(unit, taken)
    if root_id in known.sessions and known.sessions[root_id].use is Use.DELETED:
        return drafts.nothing(root_id, unit.all_rows(), Reason.DELETED)
    earlier = outdated.get(root_id)
    if earlier is None and root_id in known.conversations:
        return drafts.nothing(root_id, unit.all_rows(), Reason.ALREADY_IMPORTED)
    if earlier is not None and (earlier.is_written_to or not choices.refresh):
        reason = Reason.WRITTEN_TO if choices.refresh else Reason.ALREADY_IMPORTED
        return drafts.nothing(root_id, unit.all_rows(), reason, _source_changed(root_id, earlier))

    in_the_way = taken.without({root_id, None}) if choices.refresh else taken
    times = earlier.times + 1 if earlier else 1
    draft = conversations.prepare(unit, unit.root, in_the_way, choices.keep_live, times)
    if draft.tally.conversations:
        draft.moved_orphans = [
            key for key, holder in taken.sessions.items() if holder.conversation_id is None
        ]
        draft.replaces = earlier is not None
        draft.tally.refreshed = int(draft.replaces)
    elif earlier is not None:
        # Whoever asked for a refresh must learn what stopped it, even if that was settled once before.
        draft.reopens = list(draft.findings)
        draft.report(_source_changed(root_id, earlier))
    return draft


def _source_changed(root_id: str, earlier: Imported) -> findings.Finding:
    return findings.source_changed(root_id, earlier.times, earlier.is_written_to)
