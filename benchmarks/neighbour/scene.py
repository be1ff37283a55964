"""What the noisy token works on, and the quiet Conversations beside it."""

from typing import Any

from ..stand import Server

TEAMS = 200
MADE_TOKENS = 200
# Writes to one Conversation wait for each other, so the heartbeats go round many.
QUIET = [f"quiet-{number}" for number in range(50)]
HEARTBEAT = """mutation($id: String!) {
    heartbeatTurn(input: {sessionId: $id, turnId: "turn"}) { turn { leaseExpiresAt stopReason } }
}"""


def mutation(name: str, selection: str = "changed") -> str:
    return (
        f"mutation($input: {name[0].upper()}{name[1:]}Input!) {{ {name}(input: $input) {{ {selection} }} }}"
    )


def record(server: Server) -> list[str]:
    """Each Run has its Conversation's id. Returns tokens that the server's token has made."""

    def do(name: str, selection: str = "changed", **input: Any) -> Any:
        return server.ask({"query": mutation(name, selection), "variables": {"input": input}})[name]

    def team(name: str, **options: Any) -> None:
        do("createConversation", conversationId=name, tenant="quiet" if name in QUIET else "noisy")
        do("createRun", conversationId=name, runId=name, **options)

    for name in QUIET:
        team(name)
        do("startTurn", runId=name, sessionId=name, turnId="turn", leaseSeconds=3600)
    # One emoji makes Python keep four bytes for each character of a text.
    for name, text in (("long", "x" * 200_000), ("emoji", "x" * 199_999 + "\N{GRINNING FACE}")):
        team(name)
        for number in range(80):
            do("sendGroupMessage", runId=name, messageId=str(number), text=text)
    team("wide", workers=[{"sessionId": f"wide-{n}", "memberId": f"member-{n}"} for n in range(255)])
    for number in range(TEAMS):
        team(f"team-{number}")
    made = (do("createToken", "secret", role="COORDINATOR", tenant="noisy") for _ in range(MADE_TOKENS))
    return [each["secret"] for each in made]
