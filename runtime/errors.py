"""The errors that anyshape raises. They present themselves under their public names."""

from collections.abc import Sequence
from dataclasses import dataclass


class Error(Exception):
    """Base of every error of anyshape's own."""

    __module__ = "anyshape"


@dataclass(frozen=True)
class Problem:
    """One blocker. `file` is empty if it has no place in the source."""

    file: str
    line: int
    message: str


class UnsupportedError(Error):
    """The program cannot be compiled. `problems` has every blocker that was found."""

    __module__ = "anyshape"

    def __init__(self, message: str = "", problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems) or [Problem("", 0, message)]


class MisfitError(UnsupportedError):
    """A container cannot be copied as the program was compiled to. The call has done nothing."""


class CopyError(MisfitError):
    """Nor could any other program copy it."""


class SpecError(Error):
    """A spec is malformed, or an argument does not fit it."""

    __module__ = "anyshape"


class CallError(SpecError, TypeError):
    """The arguments do not bind to the parameters, which in plain Python is a `TypeError`."""


class ConstraintError(SpecError, ValueError):
    """An argument has a size that its model was not exported for."""


class ArtifactError(Error):
    """A file is damaged, too new, or built for another machine."""

    __module__ = "anyshape"


class ServiceError(Error):
    """The compile service refused or could not be reached. `code` is the gRPC status."""

    __module__ = "anyshape"

    def __init__(self, message: str, code: object = None) -> None:
        super().__init__(message)
        self.code = code


class DeviceError(Error):
    """There is no GPU or no driver, or a launch failed."""

    __module__ = "anyshape"


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU's memory is exhausted, which on the CPU is a `MemoryError`."""
