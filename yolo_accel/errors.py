"""The error that stands for a user's mistake."""


class UserError(Exception):
    """Something that the user can put right. It is shown as a few lines, with no traceback, and exits with 2."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".rstrip()


class Halt(UserError):
    """Training has met something that a restart would only meet again. `kind` is its incident's."""

    def __init__(self, kind: str, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.kind = kind
