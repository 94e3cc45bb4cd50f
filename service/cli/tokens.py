"""`kpuforge token`."""

from typing import Annotated

from typer import Argument, Option

from service.cli import new_app
from service.cli.servers import DataDir

Name = Annotated[str, Argument(help="Whose token it is.")]

app, token = new_app(), new_app(no_args_is_help=True)
app.add_typer(token, name="token")


@token.command()
def create(
    name: Name,
    admin: Annotated[bool, Option("--admin", help="It sees everyone's jobs.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from service.api.accounts.tokens import create_token

    print(create_token(name, admin, data_dir))


@token.command("list")
def list_all(data_dir: DataDir = None) -> None:
    """Show who has a token."""
    from service.api.accounts.tokens import list_tokens

    for info in list_tokens(data_dir):
        print(info.name, "admin" if info.admin else "user", f"{info.created_at:%F}", sep="\t")


@token.command()
def revoke(name: Name, data_dir: DataDir = None) -> None:
    """End a token. Its jobs stay."""
    from service.api.accounts.tokens import revoke_token

    revoke_token(name, data_dir)
