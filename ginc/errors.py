"""The error that a user can act on."""


class GincError(ValueError):
    """Bad input or an unusable file. The command prints its message, with no traceback."""
