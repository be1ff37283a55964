"""A Runroster server inside the test's event loop."""

import asyncio
import itertools
import socket
from contextlib import asynccontextmanager

import httpx
import uvicorn

from runroster.db.access import tokens
from runroster.db.control import recovery
from runroster.server.app import App
from runroster.server.hosting import process
from runroster.server.settings import Settings
from support import lineups
from support.clients import Client

_numbers = itertools.count(1)


class Server:
    def __init__(self, app, config, port, http):
        self.app = app
        self.config = config
        self.database = app.state.database
        self.url = f"http://127.0.0.1:{port}/graphql"
        self.http = http

    async def client(self, role, name=None, scope=None):
        name = name or f"{role}-{next(_numbers)}"
        return Client(self.http, self.url, await tokens.create(self.database, name, role, scope), name)


@asynccontextmanager
async def running(database_url, **settings):
    app = App(Settings(database_url, **settings))
    server = uvicorn.Server(process.configuration(app))
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        limits = httpx.Limits(max_connections=None)
        async with app.opened():
            # As if it had been up for long, so that a lease which a test moves into the past has no grace.
            app.leases.reached_since -= recovery.GRACE_SECONDS
            lineups.DATABASES.add(app.state.database)
            await server.startup([listener])
            try:
                async with httpx.AsyncClient(
                    verify=False, trust_env=False, timeout=60, limits=limits
                ) as http:
                    yield Server(app, server.config, port, http)
            finally:
                await app.sockets.drain()
                await asyncio.shield(server.shutdown([listener]))
