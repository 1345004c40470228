"""The exceptions. Each is a `porcini.Error`, and also the built-in exception that a caller would expect."""


class Error(Exception):
    """The base of every exception that Porcini raises."""

    def __init_subclass__(cls) -> None:
        # Tracebacks and pickles then use the public name.
        if cls.__module__ == __name__:
            cls.__module__ = "porcini"


Error.__module__ = "porcini"


class ArgumentTypeError(Error, TypeError):
    """An argument is of the wrong Python type."""


class InvalidError(Error, ValueError):
    """A model breaks the rules of its format, or an option has no such value."""


class InputError(Error, ValueError):
    """A run was given names, element types or shapes that the model does not take."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Porcini does not implement it."""


class LimitError(Error):
    """The request passes a documented limit, or memory ran out."""


class FileError(Error, OSError):
    """The operating system refused to read or write."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no file at the path."""


class CallbackError(Error, RuntimeError):
    """A user's own function, pass or plug-in failed. `__cause__` is its exception, with its traceback."""


class GradientError(Error, ArithmeticError):
    """A gradient differs from finite differences."""


class NotFiniteError(Error, FloatingPointError):
    """Training met an infinity or a NaN. The last good weights are kept."""


class InternalError(Error, RuntimeError):
    """A fault in Porcini itself."""


def wrong_type(requirement: str, found: object) -> ArgumentTypeError:
    """The exception for an argument that is not what `requirement` describes."""
    return ArgumentTypeError(f"{requirement}, not {type(found).__name__}")
