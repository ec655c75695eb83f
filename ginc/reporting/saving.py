"""Draw a figure in ginc's style, and save it as PNG and PDF."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from ginc import files
from ginc.reporting import FigureWarning, style

Drawn = tuple[Figure, str] | None
"""A figure and its caption, or None where there is nothing to draw."""
_METADATA: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class SavedFigure:
    name: str
    png: Path
    caption: str


def save(
    drawers: Mapping[str, Callable[[], Drawn]],
    folder: Path,
    prefix: str = "",
    failures: list[str] | None = None,
) -> Iterator[SavedFigure]:
    """Draw and save figures one by one, so that the failure of one does not cost the others.

    A figure that fails, or has nothing to draw, loses the files that an earlier call saved.

    Args:
        drawers: The function that draws each figure, by the figure's name.
        folder: Where the files go.
        prefix: What their names start with.
        failures: If given, it gains a sentence for each figure that fails.

    Yields:
        Each figure that was saved.

    Warns:
        FigureWarning: With that same sentence.

    Raises:
        OSError: If a file cannot be written, which is no fault of one figure.
    """
    for name, draw in drawers.items():
        paths = {suffix: folder / f"{prefix}{name}.{suffix}" for suffix in _METADATA}
        try:
            rendered = _render(draw)
        except Exception as error:
            rendered = None
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            failure = f"ginc could not draw the figure {prefix}{name} ({reason})."
            if failures is not None:
                failures.append(failure)
            warnings.warn(failure, FigureWarning, stacklevel=2)
        if rendered is None:
            for path in paths.values():
                path.unlink(missing_ok=True)
            continue
        contents, caption = rendered
        for suffix, path in paths.items():
            with files.atomic(path) as scratch:
                scratch.write_bytes(contents[suffix])
        yield SavedFigure(name, paths["png"], " ".join(caption.split()))


def _render(draw: Callable[[], Drawn]) -> tuple[dict[str, bytes], str] | None:
    """The content of a figure's file for each suffix, and its caption."""
    with matplotlib.rc_context(style.RC):
        if (drawn := draw()) is None:
            return None
        figure, caption = drawn
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)  # laying out is most of the time, so do it once
        contents = {}
        for suffix, metadata in _METADATA.items():
            buffer = BytesIO()
            figure.savefig(buffer, format=suffix, dpi=220, metadata=metadata)
            contents[suffix] = buffer.getvalue()
    return contents, caption
