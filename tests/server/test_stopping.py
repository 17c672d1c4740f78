import socket
import ssl
import time
from contextlib import ExitStack

from tests.server.conftest import TOKEN, served


def test_clients_that_stay_connected_do_not_hold_up_a_stop(tmp_path, tls):
    context = ssl.create_default_context(cafile=tls["certificate"])
    with ExitStack() as clients:
        with served(tmp_path / "data", server=tls) as client:
            host, port = client.base_url.host, client.base_url.port
            clients.enter_context(socket.create_connection((host, port)))  # before its handshake
            for path in "/health", "/api/demand/stream":
                plain = socket.create_connection((host, port))
                secure = clients.enter_context(context.wrap_socket(plain, server_hostname=host))
                head = f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {TOKEN}"
                secure.sendall(f"{head}\r\n\r\n".encode())
                assert secure.recv(4096).startswith(b"HTTP/1.1 200")
            began = time.monotonic()
        assert time.monotonic() - began < 10
