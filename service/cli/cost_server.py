"""`kpuforge cost-server`."""

from typing import Annotated

from typer import Option

from service.cli import new_app
from service.cli.servers import Host, Port

app = new_app()


@app.command("cost-server")
def cost_server(
    host: Host = "127.0.0.1",
    port: Port = 8231,
    device: Annotated[str | None, Option(metavar="PORT", help="The serial port of a CanMV board to time on.")] = None,
    command: Annotated[str | None, Option(metavar="CMD", help="A command that times a kmodel, as on a board.")] = None,
) -> None:
    from service.cost_server import serve_costs

    serve_costs(host, port, command, device)
