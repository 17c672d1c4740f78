"""The `cellsight serve` command."""

from typing import Annotated

from typer import Option

from cellsight.cli import options
from cellsight.cli.live import settle
from cellsight.cli.signals import stop_on_signals
from cellsight.errors import needing_extra


def serve(
    data: options.Data = None,
    port: options.Port = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen. [127.0.0.1]")
    ] = None,
    topic: Annotated[
        str | None,
        Option(metavar="kafka://HOST:PORT/TOPIC", help="In a cluster: what the workers watch."),
    ] = None,
    config: options.Config = None,
) -> None:
    """Serve the console and the APIs for a data folder.

    The token is CELLSIGHT_TOKEN, or else is made on the first start and kept in DIR/token.

    Example: cellsight serve --data data
    """
    stop = stop_on_signals()
    with needing_extra("server"):
        from cellsight.server.running import serving

    given = {"host": host, "port": port, "topic": topic}
    server = {name: it for name, it in given.items() if it is not None}
    with serving(settle(config, data=data, server=server), stop):
        stop.wait()
