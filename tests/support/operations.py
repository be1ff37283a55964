"""Everything that a server does in the database, done once, in and beside the large Run of `benchmarks/lopsided.py`."""

from itertools import product

from graphql import get_named_type, is_leaf_type, is_required_argument

from runroster.benchmarks import pages
from runroster.benchmarks.lopsided import MIDDLE, MIDDLE_TIME
from runroster.db import tables, times
from runroster.db.access import links, tokens
from runroster.db.actors import SYSTEM, Actor, Scope
from runroster.db.cleanup import chores, pruning, purge
from runroster.db.control import backlog, claims, due, recovery
from runroster.db.engine import listings, lookups, transactions
from runroster.db.enums import Role
from runroster.db.ownership import anomalies, changes, retired_ids, sessions
from runroster.db.work import idleness
from runroster.resolvers import global_ids, nodes
from runroster.schema.root import schema
from support import histories, teams
from support.clients import Client, workers
from support.teams import task, turn_of

_TYPES = schema._schema.type_map
# The pages that are read of each list. test_explain.py reads all the others.
_DEPTHS = pages.Depth(), pages.Depth("last", before=pages.NEAR)


class Caller(Client):
    """A client in this process, with any token's rights. It notes the mutations that it makes."""

    def __init__(self, local, made, role=Role.ADMIN, scope=None):
        self._api, self._made = local.api, made
        self._actor = Actor("caller", role, scope, token_id="maker")

    async def send(self, query, variables=None):
        return await self._api.execute(query, variables, self._actor)

    async def do(self, name, selection="changed", /, **input):
        self._made.add(name)
        return await super().do(name, selection, **input)


def every_field(type_name):
    """A selection of each of the type's fields that needs no argument, so that a new edge is read unasked."""
    selection = []
    for name, field in _TYPES[type_name].fields.items():
        result = get_named_type(field.type)
        if any(map(is_required_argument, field.args.values())) or "number" in field.args:
            continue
        if is_leaf_type(result):
            selection.append(name)
        elif "first" in field.args:
            selection.append(f"{name}(last: 2) {{ nodes {{ id }} }}")
        else:
            selection.append(f"{name} {{ __typename }}")
    return " ".join(selection)


class Operations:
    def __init__(self, local, sql, name):
        self.local, self.database, self.sql, self.name = local, local.database, sql, name
        self.mutations = set()
        self.api = self.caller()
        self.run_id, self.ann = f"{name}-live", f"{name}-live-ann"
        self.team = teams.Team(self.api, sql, self.run_id, name)

    def caller(self, role=Role.ADMIN, scope=None):
        return Caller(self.local, self.mutations, role, scope)

    async def all(self):
        for part in (
            self.lists,
            self.work,
            self.reads,
            self.failures,
            self.subjects,
            self.tokens,
            self.claims,
            self.feeds_and_metrics,
            self.ends,
            self.small_conversation,
            self.legacy,
            self.commands,
        ):
            await part()

    async def lists(self):
        for each in pages.every_list(self.name):
            for depth in _DEPTHS:
                await self.caller(scope=each.scope).query(each.query(depth))

    async def work(self):
        team, name = self.team, self.name
        await team.do("mapWorkerSessions", workers=workers(**{team.session("bob"): "bob"}))
        await team.do("mapWorkerSessions", workers=workers(**{team.session("bob"): "bob"}))
        await team.plan(task("revised", "ann"), task("next", "bob", ["revised"]), task("dropped", "bob"))
        await team.move("dropped", "CANCELLED", requestId="drop")
        await team.move("dropped", "CANCELLED", requestId="drop")
        for _ in range(2):
            (wake,) = await team.claim(runId=self.run_id, claimId=name)
        as_ann = {"asTurn": turn_of(wake)}
        await self.api.do("heartbeatTurn", **turn_of(wake))
        await team.do("mapSubagentSession", sessionId=f"{name}-sub", parentSessionId=self.ann, **as_ann)
        await team.do("queueTurn", sessionId=f"{name}-sub", turnId="t", **as_ann)
        await team.do("startTurn", sessionId=f"{name}-sub", turnId="t", **as_ann)
        for approval_id in ("superseded", "a"):
            await team.ask(approval_id, taskId="revised", **as_ann)
        await team.ask("unwanted", "bob")
        await team.do("cancelApproval", approvalId="unwanted")
        await team.do("decideApproval", approvalId="a", decision="APPROVE")
        for _ in range(2):
            await team.send("m", "bob", fromMemberId="ann", text="Long " * 200, **as_ann)
        await team.send("order", "bob")
        await team.do("sendGroupMessage", messageId="group", text="Go on")
        await team.do("acknowledgeMessages", messageIds=["m", "order"])
        await self.api.do("finishTurn", **turn_of(wake), outcome="COMPLETED", metadataPatch={"cost": 1})
        await team.finish(await team.start("bob"))
        await team.do("updateRun", metadataPatch={"cost": 2})
        await self.api.do("updateConversation", conversationId=name, title="Large", labels=["wanted", "new"])
        # What a write does that finds its Conversation locked by another process.
        await self.database.fetch(transactions._wait_for_lock(name, "1s"))

    async def reads(self):
        name, run_id = self.name, self.run_id
        keys = [
            ("Conversation", name),
            *(("Run", key) for key in (run_id, f"{name}-past")),
            ("RunView", run_id),
            *(("Member", run_id, member) for member in ("coordinator", "ann")),
            *(("Session", key) for key in (name, self.ann, f"{name}-sub", f"{name}-former-{MIDDLE}")),
            ("Turn", f"{name}-sub", "t"),
            ("Message", run_id, "m"),
            *(("Task", *key) for key in ((run_id, "revised"), (f"{name}-past", f"old-{MIDDLE}"))),
            ("Approval", run_id, "a"),
            ("Event", name, str(3 * MIDDLE + 1)),
            ("Anomaly", f"{name}-{MIDDLE}"),
        ]
        assert {kind for kind, *_ in keys} == set(nodes.KINDS)
        for caller in (self.api, self.caller(scope=Scope(name, None))):
            for kind, *key in keys:
                # A Run View counts unread mail and tasks, of which the ended Run has many.
                fields = every_field(kind).replace("view { __typename }", "")
                node_id = global_ids.encode(kind, *key)
                await caller.query(f'{{ node(id: "{node_id}") {{ ... on {kind} {{ {fields} }} }} }}')
            await caller.query(f"""{{
                viewer {{ {every_field("Viewer")} }}
                sessions(sessionIds: ["{name}", "{self.ann}", "{name}-unmapped-{MIDDLE}"]) {{ ownerRun {{ id }} }}
                session(sessionId: "{name}") {{ ownerRun(selectedRunId: "{name}-past") {{ id }} }}
                run(runId: "{run_id}") {{
                    task(taskId: "next") {{ id }} message(messageId: "m") {{ id }} approval(approvalId: "a") {{ id }}
                }}
                conversation(conversationId: "{name}") {{
                    run(number: 1) {{ id }} byMessage: run(originatingMessageId: "message-1") {{ id }}
                    events(last: 50) {{ nodes {{ {every_field("Event")} }} }}
                }}
            }}""")
        for table in (tables.conversations, tables.sessions, tables.runs, tables.anomalies):
            await self.database.fetch(lookups.undeferred(table)(name))
        for table in (tables.turns, tables.tasks, tables.approvals):
            await self.database.fetch(lookups.undeferred(table)(run_id, "next"))

    async def failures(self):
        team = self.team
        await team.move("next", "IN_PROGRESS")
        await team.finish({"sessionId": f"{self.name}-sub", "turnId": "t"}, "FAILED")
        await team.claim(runId=self.run_id)
        await team.do("pauseRun")
        await team.do("resumeRun")
        await self._age("turns", "lease_expires_at")
        assert await recovery.fail_lapsed(self.database)
        for _ in range(2):
            await self._age("mailboxes", "due_at")
            for wake in await team.claim(runId=self.run_id):
                await team.finish(turn_of(wake), "FAILED")
        await team.do("startTurn", sessionId=f"{self.name}-sub", turnId="again")
        successor = {"sessionId": f"{self.name}-successor", "memberId": "ann", "replacesSessionId": self.ann}
        await team.do("mapWorkerSessions", workers=[successor])
        await team.start("coordinator")
        await self.api.do("recoverConversation", conversationId=self.name)
        await team.do("resumeRun")
        await team.read_all()
        await self.sql.execute(
            "UPDATE agent_org_conversations SET idle_check_at = now() WHERE conversation_id = $1", self.name
        )
        await chores.check_idleness(self.database)
        # What a write reads that withdraws the notice of an idle Run.
        await self.database.fetch(idleness._active_turn(self.name))

    async def subjects(self):
        """Those of the Events of the operations so far, among which are a pause and a resume."""
        events = "events(last: 90) { nodes { kind subjects { __typename } } }"
        found = await self.api.conversation(self.name, events)
        assert "RUN_STATUS_CHANGED" in {event["kind"] for event in found["events"]["nodes"]}

    async def _age(self, table, column):
        await self.sql.execute(
            f"UPDATE agent_org_{table} SET {column} = now() WHERE run_id = $1 AND {column} IS NOT NULL",
            self.run_id,
        )

    async def tokens(self):
        turn = await self.team.start("bob", "with a token")
        secrets = [await tokens.create(self.database, self.name, Role.READER, Scope(None, self.name))]
        for scope in ({"turn": turn}, {"conversationId": self.name}):
            made = await self.api.do("createToken", "tokenId secret", role="READER", **scope)
            secrets.append(made["secret"])
        for digest in map(tokens.digest, secrets):
            await self.database.fetch(tokens.holder(digest))
        await self.api.do("revokeToken", tokenId=made["tokenId"])
        await self.database.fetch(tokens.dead_among(list(map(tokens.digest, secrets))))
        await self.database.fetch(tokens.listing())
        in_browser = await links.redeem(self.database, await links.create(self.database, Role.READER))
        await links.renew(self.database, in_browser)
        await links.revoke(self.database, in_browser)
        await chores.remove_expired(self.database)
        await self.team.finish(turn)

    async def claims(self):
        scopes = None, Scope(self.name, None), Scope(None, self.name)
        forms = product(scopes, (Role.WORKER, Role.ADMIN), (None, self.run_id), (None, ["wanted", "rare"]))
        for number, (scope, role, run_id, agent_ids) in enumerate(forms):
            claim = claims.Claim(f"{self.name}-claim-{number}", 1, 300, run_id, agent_ids)
            await self.caller(role, scope).do(
                "claimWakes", claimId=claim.claim_id, limit=1, runId=run_id, agentIds=agent_ids
            )
            # What a waiting claim reads.
            await self.database.fetch(claim.interest(Actor("caller", role, scope)).oldest(5))
        await self.database.fetch(claims.was_used(self.name))
        await self.database.fetch(due.in_conversation(self.name))

    async def feeds_and_metrics(self):
        ((horizon, _),) = await self.database.fetch(changes.horizon())
        for call in (changes.since(horizon), changes.LATEST(self.name), changes.fate(self.name, MIDDLE)):
            await self.database.fetch(call)
        await backlog.measure(self.database)

    async def ends(self):
        """The large Run's end, and further Runs in the large Conversation, which are then purged."""
        api, name = self.api, self.name
        await self.team.ask("too late", "bob")
        assert (await api.refusal("completeRun", runId=self.run_id))["code"] == "RUN_NOT_FINAL"
        await self.team.do("cancelRun")
        assert await api.owner(name) == (None, "SELECTION_REQUIRED")
        previous = self.run_id
        for ending in ("completeRun", "failRun", "abandonRun"):
            run = {"runId": f"{name}-{ending}"}
            team = workers(**{f"{name}-{ending}-w": "ann"})
            more = {"originatingMessageId": ending, "continuedFromRunId": previous, "workers": team}
            for _ in range(2):
                await api.do("createRun", conversationId=name, starting=True, **run, **more)
            await api.do("startRun", **run)
            await api.do("requestApproval", **teams.request("a"), **run)
            await api.do("cancelApproval", approvalId="a", **run)
            await api.do("startTurn", sessionId=name, turnId=ending, **run)
            await api.do("finishTurn", sessionId=name, turnId=ending, outcome="COMPLETED")
            await api.do(ending, **run)
            previous = run["runId"]
        for _ in range(2):
            await api.do("deleteRun", runId=f"{name}-completeRun")
        await api.do("createRun", conversationId=name, runId=f"{name}-last")
        await api.do("startTurn", runId=f"{name}-last", sessionId=name, turnId="completeRun")
        await self._purge()

    async def small_conversation(self):
        api, small = self.api, f"{self.name}-short-lived"
        for _ in range(2):
            await histories.conversation(api, small, labels=["new"])
        await histories.busy_run(api, f"{small}-run", small)
        await api.do("updateConversation", conversationId=small, tenant=self.name)
        for _ in range(2):
            await api.do("deleteConversation", conversationId=small, cancelLiveRun=True)
        await self._purge()

    async def legacy(self):
        api, name = self.api, self.name
        run_id, orphan, child, stray = (f"{name}-{part}" for part in ("last", "orphan", "child", "stray"))
        await histories.unmapped(self.sql, {orphan: None, child: orphan, stray: None}, name)
        for key in (orphan, stray):
            await self.database.fetch(anomalies.record(key, "ORPHAN_WORKER", None, [], [key], "Odd"))
        await self.database.fetch(anomalies.about([orphan], [name], [stray]))
        for _ in range(2):
            await api.do("assignLegacySession", sessionId=orphan, runId=run_id, memberId="found")
        await api.do("dismissAnomaly", anomalyId=stray)
        await api.do("deleteSession", "deletedId", sessionId=stray)
        await api.do("finishTurn", sessionId=name, turnId="completeRun", outcome="COMPLETED")
        await api.do("cancelRun", runId=run_id)
        await api.do("deleteRun", runId=run_id)
        await self._purge()

    async def commands(self):
        """What the command line reads without the API."""
        database, name = self.database, self.name
        await database.fetch(retired_ids.names_any(name))
        unused = f"{name}-unused"
        await histories.conversation(self.api, unused, tenant=unused)
        await histories.unmapped(self.sql, {f"{unused}-stray": None}, unused)
        assert [page async for page in listings.every_page(database, sessions.UNMAPPED_IDS, 5, unused)]
        long_ago = times.of(MIDDLE_TIME) - MIDDLE * times.SECOND
        for tenant in (None, name):
            assert not [page async for page in pruning.inactive(database, long_ago, tenant)]
        ((now,),) = await database.fetch(pruning.clock())
        ((found,),) = [page async for page in pruning.inactive(database, now, unused)]
        assert await pruning.delete_unless_changed(database, SYSTEM, found)
        await self._purge()

    async def _purge(self):
        while await purge.step(self.database):
            pass
