"""The Starlette application: its routes, and what it opens for as long as it runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..db.cleanup import chores, purge
from ..db.control import backlog, recovery
from ..db.engine.database import Database
from ..db.errors import Code, Refusal
from . import failures, metrics, watchdog
from .access import Access
from .admission import Admission
from .api import Api
from .graphiql import pages
from .graphiql.sessions import Sessions
from .http.endpoint import Endpoint
from .settings import Settings
from .websocket.sockets import Sockets

READY_SECONDS = 2


class App(Starlette):
    admission: Admission
    endpoint: Endpoint
    sockets: Sockets

    def __init__(self, settings: Settings) -> None:
        routes = [
            Route("/", lambda _: RedirectResponse("graphql")),
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._metrics),
            Route("/graphiql/{name}", partial(pages.file, settings.graphiql_dir)),
            Route("/graphiql/session/{action}", Sessions().answer, methods=["POST"]),
        ]
        super().__init__(routes=routes, lifespan=App.opened, exception_handlers={HTTPException: _no_route})
        self.settings = settings
        self.draining = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        settings = self.settings
        async with (
            Database.open(settings.database_url, pool_size=settings.pool_size) as database,
            Api.open(database) as api,
        ):
            access = Access(database)
            api.claims.most_waiting = settings.max_waiting_claims
            self.state.database, self.claims, self.leases = database, api.claims, recovery.Leases(database)
            self._backlog = metrics.Backlog(partial(backlog.measure, database))
            self.admission = Admission(api.budgets, settings)
            self.endpoint = Endpoint(api, access, self.admission, settings)
            self.sockets = Sockets(api, access, self.admission, settings)
            async with watchdog.running(
                leases=self.leases.step,
                idleness=partial(chores.check_idleness, database),
                expiry=watchdog.seldom(partial(chores.remove_expired, database)),
                purge=partial(purge.step, database),
                revocations=self.sockets.close_revoked,
                gauges=self._sample_gauges,
            ):
                yield

    def build_middleware_stack(self) -> ASGIApp:
        """Sends /graphql past Starlette's router and error middleware, which add a fifth to `ownerRun`'s CPU time."""
        routed = super().build_middleware_stack()

        def dispatch(scope: Scope, receive: Receive, send: Send) -> Any:
            if scope.get("path") not in ("/graphql", "/graphql/"):
                return routed(scope, receive, send)
            return (self.endpoint if scope["type"] == "http" else self.sockets)(scope, receive, send)

        if not self.settings.cors_origins:
            return dispatch
        return CORSMiddleware(
            dispatch,
            allow_origins=self.settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["X-Request-Id"],
        )

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _readiness(self, request: Request) -> Response:
        if self.draining:
            return failures.response(request.scope, 503, Code.UNAVAILABLE, "The server is stopping.")
        try:
            async with asyncio.timeout(READY_SECONDS):
                await self.state.database.check_writable()
        except Refusal as refusal:
            return failures.response(request.scope, 503, refusal.code, refusal.message)
        except TimeoutError:
            return failures.response(request.scope, 503, Code.UNAVAILABLE, "The database is not answering.")
        return JSONResponse({"status": "ready"})

    async def _metrics(self, _: Request) -> Response:
        await self._sample_gauges()
        await self._backlog.sample()
        return Response(metrics.render(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _sample_gauges(self) -> bool:
        """Sets the gauges. The watchdog calls it too, because a scrape reaches only one of the workers."""
        opened, in_use, waiting = self.state.database.usage()
        metrics.pool_open.set(opened)
        metrics.pool_in_use.set(in_use)
        metrics.pool_waiting.set(waiting)
        metrics.requests.set(self.endpoint.in_flight)
        metrics.bytes_in_flight.set(self.admission.budgets.memory.held)
        metrics.waiting_claims.set(self.claims.count)
        metrics.sockets.set(len(self.sockets.open))
        metrics.socket_operations.set(sum(len(socket.operations) for socket in self.sockets.open))
        return False


async def _no_route(request: Request, error: Any) -> Response:
    code = Code.NOT_FOUND if error.status_code == 404 else Code.INVALID_INPUT
    message = f"{error.detail}. The API is at /graphql."
    return failures.response(request.scope, error.status_code, code, message, error.headers)
