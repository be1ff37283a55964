"""The reads that are timed: Runroster's document, PostGraphile's for the same answer, and that answer."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from . import dataset
from .dataset import RUNS_EACH, WORKERS_EACH

Variables = dict[str, Any]
Key = tuple[int, int, int]


@dataclass(frozen=True)
class TimedRead:
    name: str
    ours: str
    theirs: str
    # How many random workers one request is about.
    width: int
    variables: Callable[[list[Key]], Variables]
    # The ids, numbers and statuses that the answer must hold, in order.
    facts: Callable[[list[Key], int], list[Any]]
    their_variables: Callable[[list[Key]], Variables] | None = None

    def keys(self, random: Random, conversations: int) -> list[Key]:
        return [
            (random.randrange(conversations), random.randint(1, RUNS_EACH), random.randint(1, WORKERS_EACH))
            for _ in range(self.width)
        ]


def facts_in(answer: Any) -> list[Any]:
    if isinstance(answer, list):
        return [fact for item in answer for fact in facts_in(item)]
    if not isinstance(answer, dict):
        return []
    checked = ("conversationId", "runId", "number", "status", "memberId", "sessionId")
    return [fact for name, item in answer.items() for fact in ([item] if name in checked else facts_in(item))]


def _run_facts(c: int, r: int) -> list[Any]:
    return [dataset.run(c, r), r, dataset.status(r)]


def _team_facts(c: int, r: int) -> list[Any]:
    facts = [*_run_facts(c, r), "coordinator", dataset.conversation(c)]
    for w in range(1, WORKERS_EACH + 1):
        facts += [f"member-{w}", dataset.worker(c, r, w)]
    return facts


def _timeline_facts(c: int, runs: int = RUNS_EACH) -> list[Any]:
    newest = range(RUNS_EACH, RUNS_EACH - runs, -1)
    return [dataset.conversation(c), *(fact for r in newest for fact in _team_facts(c, r))]


def _owner_facts(keys: list[Key], _: int) -> list[Any]:
    return [fact for c, r, w in keys for fact in (dataset.worker(c, r, w), *_run_facts(c, r))]


_RUN = "runId number status"
_MEMBER = "memberId role session { sessionId title agentId }"
_OUR_MEMBERS = "members"
_THEIR_MEMBERS = "members: membersList(condition: {replaced: false}, orderBy: POSITION_ASC)"
_THEIR_CONVERSATION = "conversation: conversationByConversationId(conversationId: $id)"
_OWNER = f"sessionId ownerRun {{ {_RUN} }}"


def _timeline(first: int, order: str, members: str) -> str:
    return f"""conversationId runs(first: {first}{order}) {{
        edges {{ cursor node {{ {_RUN} goal createdAt completedAt {members} {{ {_MEMBER} }} }} }}
        pageInfo {{ hasNextPage endCursor }}
    }}"""


def _wide_timeline(root: str, order: str, members: str) -> str:
    return f"""query($id: String!) {{ {root} {{ id conversationId title createdAt runCount runs(first: 20{order}) {{
        nodes {{
            id {_RUN} goal summary endReason pausedBy approvalPolicy originatingMessageId
            createdAt updatedAt completedAt
            {members} {{ memberId role session {{ id sessionId title agentId role createdAt }} }}
        }}
        pageInfo {{ hasNextPage endCursor }}
    }} }} }}"""


def _fragments(root: str, order: str, members: str) -> str:
    return f"""query Timeline($id: String!, $count: Int = 20) {{ {root} {{ __typename id conversationId ...Runs }} }}
    fragment Runs on Conversation {{
        runs(first: $count{order}) {{ edges {{ cursor node {{ __typename id ...Row }} }}
            pageInfo {{ hasNextPage endCursor }} }}
    }}
    fragment Row on Run {{ {_RUN} started: createdAt ...Team }}
    fragment Team on Run {{ runId {members} {{ __typename memberId role session {{ __typename id ...Badge }} }} }}
    fragment Badge on Session {{ sessionId name: title }}"""


def _aliases(field: str, count: int) -> str:
    variables = ", ".join(f"$s{n}: String!" for n in range(count))
    fields = " ".join(f"s{n}: {field}(sessionId: $s{n}) {{ ...Owner }}" for n in range(count))
    return f"query({variables}) {{ {fields} }} fragment Owner on Session {{ {_OWNER} }}"


def _numbered(keys: list[Key]) -> Variables:
    return {f"s{n}": dataset.worker(*key) for n, key in enumerate(keys)}


def _conversation(keys: list[Key]) -> Variables:
    return {"id": dataset.conversation(keys[0][0])}


def _node(members: str) -> str:
    return f"query($id: ID!) {{ node(id: $id) {{ __typename id ... on Run {{ {_RUN} {members} {{ {_MEMBER} }} }} }} }}"


def _node_id(template: str) -> Callable[[list[Key]], Variables]:
    return lambda keys: {"id": b64encode(template.format(dataset.run(*keys[0][:2])).encode()).decode()}


_OURS, _THEIRS = ("", _OUR_MEMBERS), (", orderBy: NUMBER_DESC", _THEIR_MEMBERS)

TIMELINE = TimedRead(
    "timeline",
    f"query($id: String!) {{ conversation(conversationId: $id) {{ {_timeline(20, *_OURS)} }} }}",
    f"query($id: String!) {{ {_THEIR_CONVERSATION} {{ {_timeline(20, *_THEIRS)} }} }}",
    1,
    _conversation,
    lambda keys, _: _timeline_facts(keys[0][0]),
)
OWNER = TimedRead(
    "ownerRun",
    f"query($s0: String!) {{ session(sessionId: $s0) {{ {_OWNER} }} }}",
    f"query($s0: String!) {{ session: sessionBySessionId(sessionId: $s0) {{ {_OWNER} }} }}",
    1,
    _numbered,
    _owner_facts,
)
OTHERS = [
    TimedRead(
        "timeline with more fields",
        _wide_timeline("conversation(conversationId: $id)", *_OURS),
        _wide_timeline(_THEIR_CONVERSATION, *_THEIRS),
        1,
        _conversation,
        TIMELINE.facts,
    ),
    TimedRead(
        "Relay fragments",
        _fragments("conversation(conversationId: $id)", *_OURS),
        _fragments(_THEIR_CONVERSATION, *_THEIRS),
        1,
        _conversation,
        TIMELINE.facts,
    ),
    TimedRead(
        "10 aliases", _aliases("session", 10), _aliases("sessionBySessionId", 10), 10, _numbered, _owner_facts
    ),
    TimedRead(
        "node(id:)",
        _node(_OUR_MEMBERS),
        _node(_THEIR_MEMBERS),
        1,
        _node_id("Run\n{}"),
        lambda keys, _: _team_facts(*keys[0][:2]),
        _node_id('["Run","{}"]'),
    ),
    TimedRead(
        "100 Sessions",
        f"query($ids: [String!]!) {{ sessions(sessionIds: $ids) {{ {_OWNER} }} }}",
        f"query($ids: [String!]!) {{ sessions: sessionsByIds(ids: $ids) {{ {_OWNER} }} }}",
        100,
        lambda keys: {"ids": [dataset.worker(*key) for key in keys]},
        _owner_facts,
    ),
    TimedRead(
        "10 nested timelines",
        f"{{ conversations(first: 10) {{ nodes {{ {_timeline(10, *_OURS)} }} }} }}",
        f"{{ conversations: allConversations(first: 10, orderBy: [CREATED_AT_DESC, CONVERSATION_ID_DESC]) "
        f"{{ nodes {{ {_timeline(10, *_THEIRS)} }} }} }}",
        0,
        lambda keys: {},
        lambda keys, count: [
            fact for c in range(count - 1, count - 11, -1) for fact in _timeline_facts(c, 10)
        ],
    ),
]
