"""Times kmodels on a board, for the cost server."""

from __future__ import annotations

from contextlib import ExitStack

from compiler.errors import CompileError
from service.board.link import HOME, Board, BoardFault, connect
from service.board.scripts import LIBRARY, library, timed_inputs

FOLDER = f"{HOME}/cost"


class BoardTimer:
    """It keeps the port open, and opens it anew after the link has failed."""

    def __init__(self, device: str) -> None:
        self._device, self._link = device, ExitStack()
        self._board: Board | None = None

    def open(self) -> Board:
        if self._board is None:
            with ExitStack() as link:
                board = link.enter_context(connect(self._device))
                board.copy(FOLDER, library())
                self._board, self._link = board, link.pop_all()
        return self._board

    def close(self) -> None:
        self._board = None
        self._link.close()

    def milliseconds(self, kmodel: bytes) -> float:
        """The inputs are made on the board, since copying them would take far longer than the runs."""
        inputs, members = timed_inputs(kmodel)
        code = f"from {LIBRARY} import check; print(check.time_alone({FOLDER + '/'!r}, {inputs!r}))"
        try:
            board = self.open()
            board.copy(FOLDER, members)
            printed = board.run_in(FOLDER, code)
        except CompileError as error:
            if not isinstance(error, BoardFault):
                self.close()
            raise
        try:
            return float(printed.strip().rpartition("\n")[2])
        except ValueError:
            raise CompileError(f"The board printed no time, but {printed[-100:]!r}.") from None
