"""The exception for invalid user input."""

TRAINING_HINT = "pairnet train model=compact data.path=EVENTS out=MODEL"


class InputError(ValueError):
    """A file, frame or setting cannot be used. The message is one line and names the cause."""
