"""What the stored Events say. They have no gaps, name their authors, and tell of every change."""

import json

_SUBJECTS = {
    "RUN_CREATED": "runId",
    "RUN_STATUS_CHANGED": "runId",
    "TURN_STATUS_CHANGED": "turnId",
    "TASK_CHANGED": "taskId",
    "APPROVAL_CHANGED": "approvalId",
}


class Log:
    def __init__(self):
        self.last_event_at = {}
        self._sequences = {}
        # By Run's id, the status that the Events last gave to each thing in it.
        self._statuses = {}

    def follow(self, world, events):
        for event in sorted(events, key=lambda event: event["sequence"]):
            key, details = event["conversation_id"], json.loads(event["details"])
            assert event["sequence"] == self._sequences.get(key, 0) + 1
            self._sequences[key], self.last_event_at[key] = event["sequence"], world.clock.now
            if run := world.runs.get(event["run_id"]):
                run.last_event_at = world.clock.now
            statuses = self._statuses.setdefault(event["run_id"], {})
            if subject := _SUBJECTS.get(event["kind"]):
                statuses[event["session_id"], details[subject]] = details["status"]
            elif event["kind"] == "MESSAGE_SENT":
                statuses[None, details["messageId"]] = "unread"
            elif event["kind"] == "MESSAGES_READ":
                statuses |= {(None, message_id): "read" for message_id in details["messageIds"]}

    def compare(self, run):
        assert self._statuses[run.id] == {
            **{(None, each.id): each.status for each in (run, *run.tasks.values(), *run.approvals.values())},
            **{(turn.session.id, turn.id): turn.status for turn in run.turns},
            **{(None, message.id): "read" if message.read else "unread" for message in run.messages},
        }


def compare_authors(writes, events):
    """Each of these writes changed another Conversation, or there is only one."""

    def author(write):
        turn = write.input.get("asTurn", write.token.turn and write.token.turn.key) or {}
        return write.token.name, turn.get("sessionId"), turn.get("turnId")

    authors = {(event["actor"], event["as_session_id"], event["as_turn_id"]) for event in events}
    assert authors == {author(write) for write in writes}
