"""Tables in, figures and pages out."""


class FigureWarning(UserWarning):
    """A figure could not be drawn, and everything else was written without it."""
