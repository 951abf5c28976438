"""The one exception that means "the input is wrong", as opposed to "GOGH is wrong"."""


class InputError(ValueError):
    """Bad input. The message is one line for the user, and names the cause and where it is."""
