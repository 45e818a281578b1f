"""The one error that the `fum` command prints as a single line."""


class FumError(Exception):
    """Something that the user can put right. The message names the cause."""
