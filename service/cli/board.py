"""`kpuforge board`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from compiler.errors import CompileError
from service.cli import files, new_app
from service.cli.progress import progress_bar
from service.text import printable

if TYPE_CHECKING:
    from service.board.scripts import Members

_MAX_RESULT_BYTES = 16 << 20
_DEVICE = "The board's serial port, such as /dev/ttyACM0 or COM5."
Profile = Annotated[Path, Option("--output", "-o", help="The timing profile to write.")]

app, board = new_app(), new_app(no_args_is_help=True)
app.add_typer(board, name="board")


@board.command()
def check(
    bundle: Annotated[Path, Argument(exists=True, help="A bundle, as a zip or a folder.")],
    device: Annotated[str, Option(metavar="PORT", help=_DEVICE)],
) -> None:
    """Copy a bundle to a board, run its check, and print the time and the verdict."""
    from service.board.folders import read_folder
    from service.board.link import HOME, BoardFault, connect
    from service.board.scripts import LIBRARY, library

    members, folder = read_folder(bundle, "sample.json", "a bundle") | library(), f"{HOME}/bundle"
    if "model.kmodel" not in members:
        raise CompileError(f'"{bundle}" has no model.kmodel. Give the whole bundle.')
    with connect(device) as link:
        with progress_bar() as on_progress:
            link.copy(folder, members, on_progress)
        try:
            printed = link.run_in(folder, f"from {LIBRARY} import check; print(check.check({folder + '/'!r}))", _show)
        except BoardFault as fault:
            _show(printed := f"FAIL: {fault}")
    last_line = printed.strip().rpartition("\n")[2]
    raise Exit(0 if last_line == "PASS" else 2 if last_line.startswith("NOT CHECKED") else 1)


@board.command()
def kit(
    folder: Annotated[Path, Argument(file_okay=False, help="Where to put it.")] = Path("kit"),
    device: Annotated[str | None, Option(metavar="PORT", help=f"Also run it, and read the result. {_DEVICE}")] = None,
    output: Profile = Path("timing.json"),
) -> None:
    """Write a folder that tries each of the KPU's units on a board, and times it."""
    from service.board.kit import INDEX, RESULT, kit_members
    from service.board.link import HOME, connect
    from service.board.scripts import LIBRARY

    files.check_folder(folder, ["main.py", "README.txt"], INDEX)
    files.check_outputs([output] if device else [], [])
    with progress_bar() as on_progress:
        members = kit_members(on_progress)
    files.write_together(files.in_folder(folder, members, INDEX))
    if not device:
        print(f"Wrote the kit to {folder}. Its README.txt has the steps.", file=sys.stderr)
        return
    there = f"{HOME}/kit"
    with connect(device) as link:
        with progress_bar() as on_progress:
            link.copy(there, members, on_progress)
        code = f"from {LIBRARY} import kit; kit.run({there + '/'!r})"
        link.run_in(there, code, lambda line: print(printable(line), file=sys.stderr))
        result = link.run(f"with open({f'{there}/{RESULT}'!r}) as file: print(file.read())").encode()
    files.write_together({folder / RESULT: result})
    _read(members, result, output)


@board.command()
def read(
    kit: Annotated[Path, Argument(exists=True, help="The kit after it has run, as a folder or a zip.")],
    result: Annotated[Path | None, Option(help="Its result.txt, if that came back by itself.")] = None,
    output: Profile = Path("timing.json"),
) -> None:
    """Say what failed on a board that ran the kit, and write its timing profile."""
    from service.board.folders import read_folder
    from service.board.kit import INDEX, RESULT

    files.check_outputs([output], [kit, result])
    members = read_folder(kit, INDEX, "a kit")
    if not result and RESULT not in members:
        raise CompileError(f'"{kit}" has no {RESULT}. Run its main.py on a board, or name the file with --result.')
    _read(members, files.read(result, _MAX_RESULT_BYTES) if result else members[RESULT], output)


def _read(members: "Members", result: bytes, output: Path) -> None:
    from service.board.kit import read_result

    reading = read_result(members, result)
    _show("\n".join(reading.lines))
    if reading.profile:
        files.write_together({output: json.dumps(reading.profile, indent=1).encode()})
        print(f"Wrote {output}. Compile with --timing-profile {output} to use it.", file=sys.stderr)
    raise Exit(int(reading.has_failures))


def _show(text: str) -> None:
    print(printable(text), flush=True)
