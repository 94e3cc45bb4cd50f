"""The `kpuforge` command. Each subcommand's module is imported only when it is run."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from compiler.errors import CompileError
from service.text import printable

# Name: the module whose `app` holds it, and its line in --help.
COMMANDS = {
    "compile": ("compile", "Compile an ONNX or TFLite model to a kmodel."),
    "inspect": ("inspect", "Describe a model, or disassemble a kmodel."),
    "run": ("run", "Run a kmodel on this machine, for one sample or a folder of them."),
    "generate": ("generate", "Continue a text with a language model's kmodel, on this machine."),
    "example": ("example", "Write a tiny model and calibration photos to try."),
    "board": ("board", "Check a bundle on a CanMV board, or test the board with the kit."),
    "serve": ("servers", "Serve the HTTP API and the web page."),
    "worker": ("servers", "Compile the jobs of a server that shares these settings."),
    "token": ("tokens", "Create, list and revoke access tokens."),
    "storage": ("storage", "Check a server's files against its database."),
    "cost-server": ("cost_server", "Time kmodels for the online cost evaluator."),
}
NEED_UNIX = ("serve", "worker", "token", "storage")


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in NEED_UNIX and not hasattr(os, "fork"):
            raise CompileError(
                f"`kpuforge {cmd_name}` needs Linux or macOS. On Windows, use WSL (`wsl --install`) or Docker. "
                "`kpuforge compile` works here, with or without --server."
            )
        module, summary = COMMANDS[cmd_name]
        command = typer.main.get_group(import_module(f"{__name__}.{module}").app).commands[cmd_name]
        command.help = f"{summary}\n\n{command.help or ''}"
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


def new_app(**settings: Any) -> typer.Typer:
    """Plain text throughout: Rich is slow to load, and its boxes break messages that scripts search."""
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **settings)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("kpuforge", version("kpuforge"))
        raise typer.Exit


app = new_app(cls=_LazyGroup, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A neural-network compiler for the Kendryte K230."""


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # A compile uses no more, and idle BLAS threads spin.
    atexit.register(gc.freeze)  # Python's last collection would be a tenth of a small compile's time.
    try:
        app(prog_name="kpuforge")
    except CompileError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if error.fix:
            from service.cli.flags import as_flags

            print(f"try: {as_flags(error.fix)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        from service.cli.memory_guard import explained

        print(f"error: {printable(explained(error))}", file=sys.stderr)
        sys.exit(2)
