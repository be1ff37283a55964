"""One example: random steps go to the product and to the model, which must agree after each."""

import asyncio
from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from . import authority, effects, listings, logs, promises, readings, rules, views
from .scripts import Script, Wait
from .state import SECOND
from .world import World

# Hypothesis mixes in the constants that it finds in our source. None lies here, so no edit changes the examples.
_SEEDS = st.integers(2**40 + 1, 2**41 - 2)
# Each step has a time of its own.
_STEP = SECOND / 1000
_WITHOUT_EVENTS = ("heartbeatTurn", "createToken", "revokeToken")


class Machine(RuleBasedStateMachine):
    def __init__(self, wait, product, tokens, empty, theme, reached):
        super().__init__()
        self.wait, self.product, self.theme, self.reached = wait, product, theme, reached
        self.world, self.log, self.story = World(tokens), logs.Log(), []
        self.admin = next(token for token in tokens if token.role == "admin" and not token.is_scoped)
        self.script = Script(self.world, theme)
        self.stored = empty
        wait(product.restore(empty))
        wait(product.vacuum())

    @initialize(seed=_SEEDS)
    def sow(self, seed):
        self.seed = f"{self.theme.name} {seed}"

    # One rule, because Hypothesis switches rules off at random, and no group gets deep without the others.
    @rule(draw=_SEEDS)
    def step(self, draw):
        self.random = Random(f"{self.seed} {len(self.story)} {draw}")
        try:
            self.wait(self._step())
        except Exception as error:
            error.add_note("\n".join(self.story))
            raise

    async def _step(self):
        random = self.random
        self.reached["steps"] += 1
        step = self.script.next_step(random)
        changed = await (self._pass_time(step.seconds) if isinstance(step, Wait) else self._write(step))
        if random.random() < 0.1:
            self.story.append("the watchdog purges")
            await self.product.tidy()
            stored, self.stored = self.stored, await self.product.snapshot()
            changed |= self.stored != stored
        # If no row has changed, all that was checked after the step before still holds.
        if changed:
            await self._compare()
            await self._look_ahead()
            self.reached.update(set(_states(self.world)))
            # A refusal costs little to check, so most new states are also tried by someone who must not change them.
            if trespass := self.script.trespass(random):
                assert not await self._write([trespass])

    async def _move_clock(self, by):
        self.world.clock.now += by
        await self.product.set_clock(self.world.clock.now)

    async def _take_stock(self):
        """The tables that the step has changed, and its Events."""
        before, self.stored = self.stored, await self.product.snapshot()
        return self.stored.changed_tables(before), self.stored.new_rows("agent_org_events", before)

    async def _pass_time(self, seconds):
        is_watched = self.random.random() < 0.9
        self.story.append(f"{seconds} s pass" + (", and the watchdog looks" if is_watched else ""))
        await self._move_clock(seconds * SECOND)
        if is_watched:
            await self.product.watch()
            # The oldest Run first, since a root whose Turn for it ends is free for the live one.
            lapsed = [turn for run in self.world.runs.values() for turn in effects.watch(run)]
            self.reached.update("lapsed wake" if turn.claim else "lapsed Turn" for turn in lapsed)
        _, events = await self._take_stock()
        assert {(event["actor"], event["as_turn_id"]) for event in events} <= {("system", None)}
        self.log.follow(self.world, events)
        return True

    async def _write(self, writes):
        """Concurrently, if there are several."""
        await self._move_clock(_STEP)
        answers = await asyncio.gather(
            *(self.product.write(each.token, each.name, **each.input) for each in writes)
        )
        changed_tables, events = await self._take_stock()
        paused = {each["run_id"] for each in events if '"PAUSED"' in each["details"]}
        for write, (outcome, payload) in zip(writes, answers, strict=True):
            self.story.append(f"{self.world.clock.now:%X.%f} {write} -> {outcome} {payload.get('wakes', '')}")
            if staleness := self._staleness(write):
                assert outcome is not True, f"A write by {staleness} was applied."
                self.reached[f"write by {staleness}" + (", with its token" if write.token.turn else "")] += 1
            assert outcome in rules.apply(self.world, write, rules.Choices(payload, paused))
            if outcome == "FORBIDDEN" and self._is_by_a_running_worker(write):
                self.reached[f"{write.name} forbidden to a worker's Turn"] += 1
            if write.token.turn and outcome is True:
                self.reached["write applied for a Turn token"] += 1
            self.reached[f"{write.name} {({True: 'applied', False: 'no-op'}).get(outcome, outcome)}"] += 1
        applied = [write for write, (outcome, _) in zip(writes, answers, strict=True) if outcome is True]
        if not applied:
            # A no-op's requestId is remembered. A refusal changes nothing at all.
            is_refused = not any(payload for _, payload in answers)
            assert changed_tables <= (set() if is_refused else {"agent_org_requests"})
        if not any(write.name == "deleteConversation" for write in applied):
            logs.compare_authors([write for write in applied if write.name not in _WITHOUT_EVENTS], events)
        self.log.follow(self.world, events)
        return bool(applied)

    def _is_by_a_running_worker(self, write):
        """With a token that is not itself the reason for a refusal."""
        turn = "asTurn" in write.input and self.world.find_turn(write.input["asTurn"])
        return (
            turn
            and turn.status == "RUNNING"
            and turn.session.top.role == "WORKER"
            and authority.role_allows(write.token.role, write.name)
            and not authority.is_beyond(write.token, turn)
        )

    def _staleness(self, write):
        """Judged apart from the rules, since no mistake in them may let such a write pass."""
        if write.name in authority.HOLDING:
            held = self.world.find_turn(write.input)
            authors, run = [write.token.turn], held and held.run
        else:
            named = "asTurn" in write.input and self.world.find_turn(write.input["asTurn"])
            authors, run = [write.token.turn, named], self.world.runs.get(write.input.get("runId"))
        for turn in filter(None, authors):
            if turn.status != "RUNNING":
                return "a Turn that is not running"
            if run and turn.run is not run:
                return "a Turn of another Run"
        return None

    async def _compare(self):
        world, used = self.world, self.script.moves.used
        session_ids = used["chat"] + used["session"]
        run = self.random.choice([*world.runs.values(), None])
        selection = {"rootId": run.conversation.id, "selected": run.id} if run else {"rootId": "none"}
        data = await self.product.read(self.admin, readings.QUERY, sessionIds=session_ids, **selection)
        readings.compare_sessions(world, session_ids, data["sessions"])
        if run:
            selected = readings.owner(data["root"]["ownership"])
            assert selected == world.sessions[run.conversation.id].ownership(run.id)
            self.reached[selected[1]] += 1
        readings.compare_conversations(world, data["conversations"]["nodes"])
        activity = {}
        for conversation in data["conversations"]["nodes"]:
            key = conversation["conversationId"]
            readings.compare_activity(conversation["lastActivityAt"], self.log.last_event_at[key])
            activity[key] = conversation["lastActivityAt"]
            activity |= {each["runId"]: each["lastActivityAt"] for each in conversation["runs"]["nodes"]}
        for run in world.runs.values():
            self.log.compare(run)
        await listings.compare_lists(self.product, world, self.random, activity)
        await listings.compare_columns(self.product)

    async def _look_ahead(self):
        product, world, random = self.product, self.world, self.random
        running = [run for run in world.runs.values() if run.status == "RUNNING"]
        if any(run.live and run.unread() for run in world.runs.values()):
            await self._rehearse(promises.a_claim_gets_exactly_those_due(product, world, random))
        if running:
            await self._rehearse(promises.no_run_stalls_in_silence(product, world, self.admin))
            self.reached["promise checked"] += 1
        if any(run.open_tasks or run.pending_approvals for run in running) and random.random() < 0.06:
            habits = random.sample(promises.HABITS, random.choice([1, 1, 2]))
            rounds = await self._rehearse(
                promises.notices_keep_no_run_awake(product, world, self.admin, habits, random)
            )
            self.reached.update(f"a team that only {habit} fell asleep" for habit in habits if rounds)

    async def _rehearse(self, future):
        result = await future
        await self.product.restore(self.stored)
        await self.product.set_clock(self.world.clock.now)
        return result


def _states(world):
    yield from (session.ownership()[1] for session in world.sessions.values())
    for run in world.runs.values():
        yield from (
            f"Run {run.status}",
            f"phase {views.phase(run)}",
            f"paused by {run.paused_by or 'nobody'}",
        )
        yield from (f"stall {stall}" for stall in views.stalls(run))
        yield from (f"member {views.wake_state(run, member)}" for member in run.members.values())
        yield from (f"Turn {turn.status}" for turn in run.turns)
        yield from (f"wake attempt {turn.attempt}" for turn in run.turns if turn.claim)
        yield from (f"task {task.status}" for task in run.tasks.values())
        yield from (f"approval {approval.status}" for approval in run.approvals.values())
        yield from (f"notice {message.notice}" for message in run.messages if message.notice)
        if run.active_turns and run.conversation.live_run not in (None, run):
            yield "a Turn outlives its Run into the next"
    if any(session.replaced_by for session in world.sessions.values()):
        yield "respawned"
