"""Who owns a Session. Every caller gets its answer from this one statement."""

from typing import Any

from sqlalchemy import Text, and_, any_, case, cast, exists, func, literal, null, select, true
from sqlalchemy.dialects.postgresql import ARRAY, array

from .. import records
from ..engine.lookups import Lookup, Selection
from ..engine.statements import Expression
from ..tables import conversations, runs, sessions, turns

MAX_HOPS = 16

_s, _c = sessions.c, conversations.c


def _answer(outcome: str, run_id: Any = None) -> Expression:
    """A pair, so that one subquery gives both the Run and the step that found it, or the reason for none."""
    return cast(array([literal(outcome), cast(null(), Text) if run_id is None else run_id]), ARRAY(Text))


def _scalar(query: Selection, *own: Any) -> Expression:
    return query.correlate_except(*own).limit(1).scalar_subquery()


def _active_turn() -> Expression:
    active = select(_answer("ACTIVE_TURN", turns.c.run_id))
    return _scalar(active.where(turns.c.session_id == _s.session_id, turns.c.finished_at.is_(None)), turns)


def _run_of_root(*where: Any) -> Expression:
    run = runs.alias()
    query = select(run.c.run_id).where(
        run.c.conversation_id == _s.session_id, *(test(run.c) for test in where)
    )
    return _scalar(query, run)


def _root(selected_run_id: Expression) -> Expression:
    live = _run_of_root(lambda run: run.completed_at.is_(None))
    first = _run_of_root(lambda run: run.number == 1)
    without_live_run = case(
        (_c.run_count == 0, _answer("NO_RUN")),
        (and_(_c.last_run_number == 1, ~_c.lost_runs), _answer("ONLY_RUN", first)),
        else_=_answer("SELECTION_REQUIRED"),
    )
    return case(
        (selected_run_id.is_not(None), _answer("SELECTED_RUN", selected_run_id)),
        else_=func.coalesce(
            func.nullif(_answer("LIVE_RUN", live), _answer("LIVE_RUN")),
            _scalar(select(without_live_run).where(_c.conversation_id == _s.session_id), conversations),
        ),
    )


def _parent_walk() -> Expression:
    """Climb while the Session reached is unmapped and undisputed, and judge by the last one."""
    facts = ("session_id", "role", "run_id", "parent_session_id", "parent_missing", "ambiguous")
    start = select(*(_s[name] for name in facts), array([_s.session_id]).label("path")).correlate(sessions)
    walk = start.cte("walk", recursive=True, nesting=True)
    parent = sessions.alias("parent")
    walk = walk.union_all(
        select(
            *(parent.c[name] for name in facts), func.array_append(walk.c.path, parent.c.session_id)
        ).where(
            parent.c.session_id == walk.c.parent_session_id,
            records.visible(parent.c.conversation_id, parent.c.run_id),
            walk.c.role.is_(None),
            ~walk.c.ambiguous,
            ~(walk.c.parent_session_id == any_(walk.c.path)),
            func.cardinality(walk.c.path) <= MAX_HOPS,
        )
    )
    last = walk.c
    at_import = case(
        (_c.legacy_run_id.is_(None), _answer("AMBIGUOUS")), else_=_answer("PARENT_WALK", _c.legacy_run_id)
    )
    verdict = case(
        (last.run_id.is_not(None), _answer("PARENT_WALK", last.run_id)),
        (
            last.role.is_not(None),
            _scalar(select(at_import).where(_c.conversation_id == last.session_id), conversations),
        ),
        (last.ambiguous, _answer("AMBIGUOUS")),
        (last.parent_missing, _answer("PARENT_MISSING")),
        (last.parent_session_id.is_(None), _answer("NO_RUN")),
        (last.parent_session_id == any_(last.path), _answer("PARENT_CYCLE")),
        (func.cardinality(last.path) > MAX_HOPS, _answer("DEPTH_EXCEEDED")),
        else_=_answer("PARENT_MISSING"),
    )
    return _scalar(select(verdict).order_by(func.cardinality(last.path).desc()), walk)


def _is_foreign(selected_run_id: Expression) -> Expression:
    selected = runs.alias("selected")
    return and_(
        _s.role == "COORDINATOR",
        ~exists()
        .where(
            selected.c.run_id == selected_run_id,
            selected.c.conversation_id == _s.session_id,
            records.visible(selected.c.conversation_id, selected.c.run_id),
        )
        .correlate_except(selected),
    )


def _resolve(session_id: Expression, selected_run_id: Expression, *also: Expression) -> Selection:
    # COALESCE and CASE evaluate lazily and in order, which is the order of precedence.
    answer = func.coalesce(
        _active_turn(),
        case(
            (_s.run_id.is_not(None), _answer("EXACT_MAPPING", _s.run_id)),
            (_s.role == "COORDINATOR", _root(selected_run_id)),
            else_=_parent_walk(),
        ),
        type_=ARRAY(Text),
    )
    session = (
        select(*records.SESSION, *also, answer.label("answer"))
        .where(_s.session_id == session_id, records.SESSION_VISIBLE)
        .correlate_except(sessions)
        .limit(1)
        .lateral("session")
    )
    outcome, run_id = session.c.answer[1], session.c.answer[2]
    run = select(*records.RUN).where(runs.c.run_id == run_id, records.RUN_VISIBLE).correlate_except(runs)
    run = run.limit(1).lateral("run")
    return select(
        *list(session.c)[:-1],
        run,
        case((run.c.run_id.is_not(None), outcome)).label("source"),
        # The Run that a root had at import may have been deleted since.
        case((run_id.is_(None), outcome), (run.c.run_id.is_(None), "NO_RUN")).label("unresolved"),
    ).select_from(session.outerjoin(run, true()))


# A row is the Session's record, the answer, and the record of the owning Run if there is one.
RESOLVE = Lookup(lambda key: _resolve(key.session_id, cast(null(), Text)), session_id=Text)
RESOLVE_SELECTED = Lookup(
    lambda key: _resolve(
        key.session_id, key.selected_run_id, _is_foreign(key.selected_run_id).label("selection_is_foreign")
    ),
    session_id=Text,
    selected_run_id=Text,
)
