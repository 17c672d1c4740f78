"""One port for HTTP/1.1 and HTTP/2: in the clear with prior knowledge, or over TLS."""

import asyncio
import ipaddress
import logging
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any, cast

from hypercorn import Config
from hypercorn.asyncio import serve

from cellsight.errors import InputError, needing_extra
from cellsight.server.access import find_token, token_file
from cellsight.server.app import create_app
from cellsight.server.site import Site
from cellsight.settings import Server, Settings
from cellsight.store import Store

_log = logging.getLogger(__name__)


@contextmanager
def serving(settings: Settings, stop: Event | None = None) -> Iterator[str]:
    """Serve from a thread while the block runs, and give the URL. A failure sets `stop`."""
    stop, server = stop or Event(), settings.server
    config = _configure(server)
    with _listen(server) as listener:
        store = Store(settings.data_folder(), create=True)
        token = find_token(settings, store)
        app = create_app(site := Site(settings, store), token)
        chores = _chores(site, stop)
        host, port = listener.getsockname()[:2]
        config.bind = [f"fd://{listener.detach()}"]
    url = f"http{'s' * config.ssl_enabled}://{f'[{host}]' if ':' in host else host}:{port}"
    failures: list[BaseException] = []

    async def stopped() -> None:
        while not stop.is_set():
            await asyncio.sleep(0.05)
        # Python 3.11 logs a traceback for each connection that is still open, and is now cancelled.
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)

    def answer() -> None:
        asyncio.run(serve(cast(Any, app), config, shutdown_trigger=stopped))

    def run(work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001 - raised again on the caller's thread
            failures.append(error)
        finally:
            stop.set()

    threads = [Thread(target=run, args=[work], name=work.__name__) for work in (answer, *chores)]
    for thread in threads:
        thread.start()
    is_given = settings.token and settings.token.get_secret_value().strip()
    _log.info("Serving %s. Token: %s", url, "CELLSIGHT_TOKEN" if is_given else token_file(store))
    if not (config.ssl_enabled or ipaddress.ip_address(host).is_loopback):
        _log.warning("The token and IMSIs cross the network in the clear: set server.certificate.")
    try:
        yield url
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]


def _chores(site: Site, stop: Event) -> list[Callable[[], None]]:
    def digest() -> None:
        while not stop.is_set():
            # A damaged file is reported to whoever asks for it, and the rest is still served.
            with suppress(InputError):
                site.history.keep_up(stop)
            stop.wait(2)

    if not (topic := site.settings.server.topic):
        return [digest]
    with needing_extra("cluster"):
        from cellsight.server.topic import follower
    return [digest, follower(topic, site.settings, site.store, stop)]


def _listen(server: Server) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(server.host, server.port, 0, socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "no such host"
        raise InputError(f"{server.host}:{server.port}", f"cannot be served: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _configure(server: Server) -> Config:
    config = Config()
    config.errorlog = logging.getLogger("hypercorn")
    config.include_server_header = False
    # A network function keeps one connection for all of its requests.
    config.keep_alive_timeout, config.keep_alive_max_requests = 300, 2**30
    config.graceful_timeout = 1
    if server.key and not server.certificate:
        raise InputError("setting server.key", "needs server.certificate")
    if server.certificate:
        config.certfile = str(server.certificate)
        config.keyfile = str(server.key or server.certificate)
        config.keyfile_password = ""  # Else OpenSSL would ask the terminal.
        try:
            config.create_ssl_context()
        except OSError as error:
            is_unreadable = not isinstance(error, ssl.SSLError)
            cause = error.strerror if is_unreadable else "not PEM, encrypted, or not a pair"
            raise InputError(config.certfile, f"cannot be used with its key: {cause}") from None
    return config
