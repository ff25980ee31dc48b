"""Listen for HTTP, and drain without failing a request."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from mistral_triton.errors import RequestError, SetupError
from mistral_triton.frontend.gate import Gate
from mistral_triton.frontend.metrics import Metrics
from mistral_triton.frontend.routes import Routes
from mistral_triton.frontend.triton_link import TritonLink
from mistral_triton.settings import FrontendSettings

_UNREAD_MILLISECONDS = 60_000  # then the kernel drops a client that takes none of its data
_LAST_REQUESTS_SECONDS = 0.25


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them, because Triton must outlive the drain


def bind(settings: FrontendSettings) -> socket.socket:
    """Take the port now, so that a clash shows before minutes of loading. Listening comes later."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            settings.host, settings.port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
        listener.bind(address)
    except OSError as error:
        place = f"{settings.host}:{settings.port}"
        raise SetupError(f"Cannot listen on {place}: {error.strerror}.") from None
    return listener


class HttpServer:
    def __init__(
        self, link: TritonLink, settings: FrontendSettings, triton_metrics_url: str | None
    ) -> None:
        metrics = Metrics()
        self._link = link
        self._routes = Routes(link, metrics, triton_metrics_url)
        self._gate = Gate(self._routes.router, self._routes.paths, settings, metrics)
        self._server = _Uvicorn(
            uvicorn.Config(
                self._gate,
                http="httptools",
                ws="none",
                lifespan="off",
                access_log=False,
                log_config=None,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,  # longer than proxies keep theirs
            )
        )
        self._serving: asyncio.Task[None]

    async def start(self, listener: socket.socket) -> None:
        self._serving = asyncio.create_task(self._server.serve([listener]))
        while not (self._server.started or self._serving.done()):
            await asyncio.sleep(0.005)

    async def drain(self, seconds: float) -> None:
        self._routes.draining = self._gate.draining = True
        for server in self._server.servers:
            server.close()
        # A connection that was just accepted looks idle until its request arrives.
        await asyncio.sleep(_LAST_REQUESTS_SECONDS)
        self._server.should_exit = True
        await asyncio.wait([self._serving], timeout=seconds)
        self._link.fail_all(RequestError("The server is shutting down.", status=503))
        await asyncio.wait([self._serving], timeout=1)
        self._serving.cancel()
