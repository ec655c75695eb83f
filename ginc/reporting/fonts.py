"""Find fonts for the letters of a run's name that matplotlib's own font lacks."""

from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def add_fallback_fonts(figure: Figure) -> None:
    """Let each text of a figure fall back on installed fonts that have its missing letters.

    Where no font has a letter, matplotlib warns and draws a box.
    """
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        letters = sorted(filter(str.isprintable, set(text.get_text())))
        missing = [letter for letter in letters if not font.get_char_index(ord(letter))]
        families = dict.fromkeys(filter(None, map(_family_with, missing)))
        text.set_fontfamily([*text.get_fontfamily(), *families])


@cache
def _family_with(letter: str) -> str | None:
    """The first installed family, by name, whose upright font has this letter."""
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.name):
        is_placeholder = entry.name.replace(" ", "").lstrip(".").startswith("LastResort")
        if is_placeholder or entry.style != "normal" or entry.weight not in (400, "normal"):
            continue
        try:
            if font_manager.get_font(entry.fname).get_char_index(ord(letter)):
                return entry.name
        except (OSError, RuntimeError):  # removed or damaged since matplotlib listed it
            continue
    return None
