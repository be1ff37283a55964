"""Who owns a Session. Every caller gets its answer from this one statement."""

from sqlalchemy import FromClause, Text, and_, any_, case, cast, func, literal, null, select, true
from sqlalchemy.dialects.postgresql import ARRAY, array

from .. import indexes, records, visibility
from ..engine.lookups import Lookup, lookup
from ..engine.statements import sql
from ..enums import OwnershipSource as Source
from ..enums import SessionRole
from ..enums import UnresolvedReason as Reason
from ..plans import any_row, probe, unindexed
from ..rows import SessionRow
from ..tables import Expression, SelectQuery, conversations, runs, sessions, turns
from . import active_turns

MAX_HOPS = 16

_session, _conversation = sessions.c, conversations.c


def _answer(outcome: Source | Reason, run_id: Expression | None = None) -> Expression:
    """A pair, so that one subquery gives both the Run and the step that found it, or the reason for none."""
    return cast(array([literal(outcome), cast(null(), Text) if run_id is None else run_id]), ARRAY(Text))


def _scalar(query: SelectQuery, own: FromClause) -> Expression:
    return query.correlate_except(own).limit(1).scalar_subquery()


def _active_turn() -> Expression:
    return active_turns.current(
        _session.session_id, _answer(Source.ACTIVE_TURN, turns.c.run_id)
    ).scalar_subquery()


def _root(selected_run_id: Expression) -> Expression:
    live = indexes.LIVE_RUNS.select(runs.c.run_id, key=[_session.session_id]).scalar_subquery()
    first = indexes.RUNS_BY_NUMBER.select(runs.c.run_id, key=(_session.session_id, 1)).scalar_subquery()
    without_live_run = case(
        (_conversation.run_count == 0, _answer(Reason.NO_RUN)),
        (and_(_conversation.last_run_number == 1, ~_conversation.lost_runs), _answer(Source.ONLY_RUN, first)),
        else_=_answer(Reason.SELECTION_REQUIRED),
    )
    return case(
        (selected_run_id.is_not(None), _answer(Source.SELECTED_RUN, selected_run_id)),
        else_=func.coalesce(
            func.nullif(_answer(Source.LIVE_RUN, live), _answer(Source.LIVE_RUN)),
            _scalar(
                select(without_live_run).where(_conversation.conversation_id == _session.session_id),
                conversations,
            ),
        ),
    )


def _parent_walk() -> Expression:
    """Climb while the Session reached is unmapped and undisputed, and judge by the last one."""
    facts = ("session_id", "role", "run_id", "parent_session_id", "parent_missing", "ambiguous")
    start = select(*(_session[name] for name in facts), array([_session.session_id]).label("path")).correlate(
        sessions
    )
    walk = start.cte("walk", recursive=True, nesting=True)
    above = sessions.alias("above")
    parent = probe(
        select(*(above.c[name] for name in facts))
        .where(above.c.session_id == walk.c.parent_session_id)
        .where(visibility.visible(above.c.conversation_id, above.c.run_id))
        .correlate_except(above)
    )
    walk = walk.union_all(
        select(parent, func.array_append(walk.c.path, parent.c.session_id))
        .join_from(walk, parent, true())
        .where(
            walk.c.role.is_(None),
            ~walk.c.ambiguous,
            ~(walk.c.parent_session_id == any_(walk.c.path)),
            func.cardinality(walk.c.path) <= MAX_HOPS,
        )
    )
    last = walk.c
    at_import = case(
        (_conversation.legacy_run_id.is_(None), _answer(Reason.AMBIGUOUS)),
        else_=_answer(Source.PARENT_WALK, _conversation.legacy_run_id),
    )
    verdict = case(
        (last.run_id.is_not(None), _answer(Source.PARENT_WALK, last.run_id)),
        (
            last.role.is_not(None),
            _scalar(select(at_import).where(_conversation.conversation_id == last.session_id), conversations),
        ),
        (last.ambiguous, _answer(Reason.AMBIGUOUS)),
        (last.parent_missing, _answer(Reason.PARENT_MISSING)),
        (last.parent_session_id.is_(None), _answer(Reason.NO_RUN)),
        (last.parent_session_id == any_(last.path), _answer(Reason.PARENT_CYCLE)),
        (func.cardinality(last.path) > MAX_HOPS, _answer(Reason.DEPTH_EXCEEDED)),
        else_=_answer(Reason.PARENT_MISSING),
    )
    return _scalar(select(verdict).order_by(func.cardinality(last.path).desc()), walk)


def _is_foreign(selected_run_id: Expression) -> Expression:
    selected = runs.alias("selected")
    return and_(
        _session.role == SessionRole.COORDINATOR,
        ~any_row(
            select(selected)
            .where(
                selected.c.run_id == selected_run_id,
                unindexed(selected.c.conversation_id == _session.session_id),
            )
            .where(visibility.visible(selected.c.conversation_id, selected.c.run_id))
            .correlate_except(selected)
        ),
    )


def _resolve(session_id: str, selected_run_id: Expression, *also: Expression) -> SelectQuery:
    # COALESCE and CASE evaluate lazily and in order, which is the order of precedence.
    answer = func.coalesce(
        _active_turn(),
        case(
            (_session.run_id.is_not(None), _answer(Source.EXACT_MAPPING, _session.run_id)),
            (_session.role == SessionRole.COORDINATOR, _root(selected_run_id)),
            else_=_parent_walk(),
        ),
        type_=ARRAY(Text),
    )
    session = (
        select(*records.SESSION, *also, answer.label("answer"))
        .where(_session.session_id == session_id, visibility.SESSION)
        .correlate_except(sessions)
        .limit(1)
        .lateral("session")
    )
    outcome, run_id = session.c.answer[1], session.c.answer[2]
    run = select(*records.RUN).where(runs.c.run_id == run_id, visibility.RUN).correlate_except(runs)
    run = run.limit(1).lateral("run")
    return select(
        *list(session.c)[:-1],
        run,
        case((run.c.run_id.is_not(None), outcome)).label("source"),
        # The Run that a root had at import may have been deleted since.
        case((run_id.is_(None), outcome), (run.c.run_id.is_(None), Reason.NO_RUN)).label("unresolved"),
    ).select_from(session.outerjoin(run, true()))


class Resolved(SessionRow):
    """The Session's record, the answer, and the record of the owning Run if there is one."""

    run_id: str | None
    source: Source | None


class ResolvedWithSelection(Resolved):
    selection_is_foreign: bool


@lookup(Resolved)
def resolve(session_id: str) -> SelectQuery:
    return _resolve(session_id, cast(null(), Text))


@lookup(ResolvedWithSelection)
def resolve_selected(session_id: str, selected_run_id: str) -> SelectQuery:
    selected = sql(selected_run_id)
    return _resolve(session_id, selected, _is_foreign(selected).label("selection_is_foreign"))


resolve.home = "session_conversation_id"
resolve.essential = resolve_selected.essential = Lookup.essential | {"run_id", "selection_is_foreign"}
