"""What happens to every request: an id, the API key, the limit on load, and one log line."""

import hmac
import logging
import secrets
import time
from dataclasses import dataclass, field

import msgspec
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mistral_triton.errors import RequestError, as_request_error, overloaded
from mistral_triton.frontend.error_response import error_response
from mistral_triton.frontend.metrics import Metrics
from mistral_triton.settings import FrontendSettings

_log = logging.getLogger("mistral_triton.requests")


@dataclass(slots=True)
class Visit:
    """Found at `scope["visit"]`. Routes add to `facts`, for the log line."""

    id: str = field(default_factory=lambda: secrets.token_hex(12))
    arrived: float = field(default_factory=time.monotonic)
    status: int = 0
    facts: dict[str, object] = field(default_factory=dict)


class Gate:
    def __init__(
        self, app: ASGIApp, routes: set[str], settings: FrontendSettings, metrics: Metrics
    ) -> None:
        self.draining = False
        self._app = app
        self._routes = routes
        self._key = settings.api_key.encode() if settings.api_key else None
        self._max_requests = settings.max_requests
        self._open_requests = 0
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["visit"] = visit = Visit()
        path = scope["path"]
        is_health, is_work = path.startswith("/health"), scope["method"] == "POST"

        async def send_noted(message: Message) -> None:
            if not visit.status:
                visit.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", visit.id.encode())]
                if self.draining:
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        self._open_requests += is_work
        try:
            if not is_health:
                self._check_key(scope)
            if is_work and self._open_requests > self._max_requests:
                raise overloaded(self._max_requests, "requests")
            await self._app(scope, receive, send_noted)
        except Exception as cause:
            error = as_request_error(cause)
            if not visit.status:
                await error_response(error, path)(scope, receive, send_noted)
        finally:
            self._open_requests -= is_work
            if not is_health:
                self._record(visit, path if path in self._routes else "other")

    def _check_key(self, scope: Scope) -> None:
        if self._key is None:
            return
        headers = Headers(scope=scope)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        if not any(hmac.compare_digest(k.strip().encode("latin-1"), self._key) for k in offered):
            raise RequestError("The API key is missing or wrong.", None, 401, "invalid_api_key")

    def _record(self, visit: Visit, route: str) -> None:
        self._metrics.requests.labels(route, visit.status).inc()
        milliseconds = round((time.monotonic() - visit.arrived) * 1000, 1)
        line = {"id": visit.id, "route": route, "status": visit.status, "ms": milliseconds}
        _log.info(msgspec.json.encode({**line, **visit.facts}).decode())
