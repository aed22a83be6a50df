"""What ties the committed figures to the studies that make them."""

from pathlib import Path

FIGURES = Path(__file__).parents[1] / "figures"


def assert_wrote_the_figures(folder, stem):
    """A study wrote each of its committed files, and no other."""
    written = {path.name for path in folder.iterdir() if path.is_file()}
    assert written == {path.name for path in FIGURES.glob(f"{stem}*")}
