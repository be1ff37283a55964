"""Where a Session stands in its Run: below which Sessions, and so for which member it works."""

from sqlalchemy import Text, any_, func, select, true
from sqlalchemy.dialects.postgresql import ARRAY, array

from ..engine.lookups import lookup
from ..engine.statements import TextValue
from ..enums import SessionRole
from ..rows import Row
from ..tables import SelectQuery, mappings, sessions

_mapping = mappings.c


class Lineage(Row):
    # The Session itself, its parent, and so on up to the member's Session.
    path: list[str]
    # These three are that last Session's. An imported subagent may have no member above it.
    top_role: SessionRole
    member_id: str | None
    replaced: bool


def query(run_id: TextValue, session_id: TextValue) -> SelectQuery:
    def mapping_of(session_id: TextValue) -> SelectQuery:
        found = select(*_mapping["session_id", "role", "member_id", "replaced"]).correlate_except(mappings)
        return found.where(_mapping.run_id == run_id, _mapping.session_id == session_id).limit(1)

    own = mapping_of(session_id).lateral("own")
    walk = select(own, array([own.c.session_id]).label("path")).cte("walk", recursive=True, nesting=True)
    parent_id = select(sessions.c.parent_session_id).where(sessions.c.session_id == walk.c.session_id)
    parent = mapping_of(parent_id.correlate_except(sessions).scalar_subquery()).lateral("parent")
    step = select(parent, func.array_append(walk.c.path, parent.c.session_id, type_=ARRAY(Text)))
    step = step.join_from(walk, parent, true()).where(walk.c.role == SessionRole.SUBAGENT)
    walk = walk.union_all(step.where(~(parent.c.session_id == any_(walk.c.path))))
    top = select(walk.c.path, walk.c.role.label("top_role"), walk.c.member_id, walk.c.replaced)
    return top.order_by(func.cardinality(walk.c.path).desc()).limit(1)


@lookup(Lineage)
def of_session(run_id: str, session_id: str) -> SelectQuery:
    """Nothing, if the Session is not mapped to that Run."""
    return query(run_id, session_id)
