"""`kpuforge storage`."""

import sys
from typing import Annotated

from typer import Exit, Option

from service.cli import new_app
from service.cli.servers import DataDir
from service.text import printable

app, storage = new_app(), new_app(no_args_is_help=True)
app.add_typer(storage, name="storage")


@storage.command()
def check(
    clear: Annotated[
        bool, Option("--clear", help="Remove the jobs that lack their kmodel or report, and forget lost dumps.")
    ] = False,
    read_all: Annotated[
        bool, Option("--read-all", help="Compare each file's hash, not just its size. One that differs is removed.")
    ] = False,
    data_dir: DataDir = None,
) -> None:
    """List the files that jobs and models refer to, but that the storage lacks. Exits 1 if there is any to clear."""
    from workers.errors import SetupError
    from workers.outages import Away
    from workers.settings import load_settings
    from workers.store import lost_files
    from workers.store.database import open_database
    from workers.store.files import FileStore

    settings = load_settings(data_dir=data_dir)
    engine = open_database(settings)
    store = FileStore(settings, engine, may_be_new=False)
    try:
        store.storage.check()
        losses = lost_files.find_losses(engine, store, read_all)
    except (Away, OSError) as error:
        raise SetupError(f"{error}. Nothing was cleared.") from None
    for loss in losses:
        print(loss.job_id or "-", loss.owner, loss.role, printable(loss.file.name), sep="\t")
    ruined = len({loss.job_id for loss in losses if loss.ruins_the_job})
    summary = f"Files missing from {store.storage.root}: {len({loss.file.digest for loss in losses})}."
    if not all(loss.can_be_cleared for loss in losses):
        summary += " A job that lacks only its model or data is kept; uploading the same file again mends it."
    is_pending = any(loss.can_be_cleared for loss in losses)
    if is_pending and clear:
        lost_files.clear(engine, store, losses)
        summary += f" Cleared. Jobs removed: {ruined}."
    elif is_pending:
        summary += f" Restore them, or run this with --clear. Jobs that it would remove: {ruined}."
    print(summary, file=sys.stderr)
    raise Exit(int(is_pending and not clear))
