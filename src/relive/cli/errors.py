"""How a command fails."""

FAILED = 1
MISTAKE = 2
INTERRUPTED = 130


class CommandError(Exception):
    """A failure that is shown as one line, without a traceback."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
