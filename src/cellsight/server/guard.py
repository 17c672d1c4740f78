"""What every request passes before it is routed, so that no route can forget it."""

import asyncio
import ipaddress
from collections.abc import Callable
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellsight.server.access import Access
from cellsight.server.problems import ProblemError
from cellsight.settings import Server

HEALTH_PATHS = ("/health", "/healthz")
LOGIN_PATH = "/login"
UPLOAD_PATH = "/api/analyses"

MAX_BODY_BYTES = 1 << 20
"""Of anything but an upload. A subscription that names ten thousand UEs fits."""
_DRAIN_S = 2

_HEADERS = {
    # Plotly styles its charts inline. No script is.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def cookie_name(request: Request) -> str:
    """Cookies know no ports, and two servers on one host must not log each other out."""
    return f"cellsight-{request.scope['server'][1]}"


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        settings: Server,
        refuse: Callable[[Request, ProblemError], Response],
    ) -> None:
        self._app, self._access, self._refuse = app, access, refuse
        self._names = {name.lower() for name in ("localhost", settings.host, *settings.names)}
        self._max_upload_bytes = settings.max_upload_mb * 10**6

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        request = Request(scope)
        limit = self._max_upload_bytes if scope["path"] == UPLOAD_PATH else MAX_BODY_BYTES
        exchange, app = _Exchange(receive, send, limit), self._app
        try:
            if scope["path"] not in HEALTH_PATHS:
                self._check_host(request)
                self._check_credentials(request)
                self._check_origin(request)
            if (length := request.headers.get("content-length", "")).isdecimal():
                exchange.check_size(float(length))
        except ProblemError as problem:
            app = self._refuse(request, problem)
        return await app(scope, exchange.receive, exchange.send)

    def _check_host(self, request: Request) -> None:
        """DNS rebinding needs a name, so any address may be asked for."""
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self._names:
            try:
                ipaddress.ip_address(name)
            except ValueError:
                raise ProblemError(400, "That host name is not among server.names.") from None

    def _check_credentials(self, request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if not (
            (scheme.lower() == "bearer" and self._access.is_token(token))
            or self._access.is_session(request.cookies.get(cookie_name(request), ""))
            or (request.method, request.scope["path"]) == ("POST", LOGIN_PATH)
        ):
            raise unauthorised("Send the server's token as `Authorization: Bearer`.")

    def _check_origin(self, request: Request) -> None:
        """Another port of this host is the same site to a cookie, so SameSite is not enough."""
        if request.method in ("GET", "HEAD"):
            return
        headers = request.headers
        if site := headers.get("sec-fetch-site"):
            is_own = site in ("same-origin", "none")
        elif origin := headers.get("origin"):
            is_own = origin.partition("://")[2] == headers.get("host")
        else:
            is_own = True
        if not is_own:
            raise ProblemError(403, "Requests from other sites are refused.")


def unauthorised(detail: str) -> ProblemError:
    return ProblemError(401, detail, headers={"WWW-Authenticate": 'Bearer realm="cellsight"'})


class _Exchange:
    """One request's body, counted, and its response, with the headers that protect a browser."""

    def __init__(self, receive: Receive, send: Send, limit: int) -> None:
        self._receive, self._send, self._limit = receive, send, limit
        self._size, self._has_more = 0, True

    def check_size(self, size: float) -> None:
        if size > self._limit:
            raise ProblemError(413, f"The limit is {self._limit / 1e6:,.0f} MB.")

    async def receive(self) -> Message:
        message = await self._next()
        self._size += len(message.get("body", b""))
        self.check_size(self._size)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
            # Hypercorn drops an HTTP/2 connection on which data comes for a stream that it has
            # answered, and a browser that is cut off while sending shows no answer at all.
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_S):
                    while self._has_more:
                        await self._next()
        await self._send(message)

    async def _next(self) -> Message:
        message = await self._receive()
        self._has_more = message.get("more_body", False)
        return message
