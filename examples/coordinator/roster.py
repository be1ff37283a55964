"""A Runroster client that sends a request again until it gets a definite answer."""

import logging
from typing import Any

import tenacity
from gql import GraphQLRequest
from gql.client import SyncClientSession
from gql.transport.exceptions import TransportConnectionFailed, TransportQueryError, TransportServerError

Json = dict[str, Any]

_INPUT_TYPES = {"startRun": "RunInput", "recoverConversation": "ConversationInput"}


class Refused(Exception):
    def __init__(self, error: Json) -> None:
        self.code: str = error["extensions"]["code"]
        super().__init__(f"{self.code}: {error['message']}")


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, Refused):
        return error.code == "UNAVAILABLE"
    if isinstance(error, TransportServerError):  # A load balancer's own error page.
        return error.code in (502, 503, 504)
    return isinstance(error, TransportConnectionFailed)


class Roster:
    def __init__(self, session: SyncClientSession) -> None:
        self._session = session

    # A write may have committed although its answer was lost. Its ids make sending it again harmless,
    # so callers choose them outside this retry.
    @tenacity.retry(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_random_exponential(multiplier=0.1, max=10),
        before_sleep=tenacity.before_sleep_log(logging.getLogger(__name__), logging.WARNING),
    )
    def query(self, document: str, /, **variables: Any) -> Json:
        try:
            return self._session.execute(GraphQLRequest(document, variable_values=variables))
        except TransportQueryError as failure:
            if not failure.errors:
                raise
            raise Refused(failure.errors[0]) from None

    def mutate(self, name: str, selection: str = "changed", /, **fields: Any) -> Json:
        input_type = _INPUT_TYPES.get(name, f"{name[0].upper()}{name[1:]}Input")
        document = f"mutation {name}($input: {input_type}!) {{ {name}(input: $input) {{ {selection} }} }}"
        return self.query(document, input=fields)[name]
