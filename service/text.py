"""Users' text on its way to a terminal or a text file."""


def printable(text: str) -> str:
    """A name from a model file must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
