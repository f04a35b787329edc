"""The options of submit and compare that ask how good the outputs are."""

import click

from nxlab.cli.common import together
from nxlab.documents.results import SCORE_NAMES


def _span_or_ends(written: str) -> float | str:
    """The lab checks either."""
    return written if ":" in written else float(written)


quality_options = together(
    click.option(
        "--dataset",
        metavar="PATH",
        help="Score the outputs on an .npz, a folder of arrays or images, or a Python file's dataset().",
    ),
    click.option(
        "--score",
        "scores",
        metavar="NAME",
        multiple=True,
        help=f"{', '.join(SCORE_NAMES)}.  [default: those that suit]",
    ),
    click.option(
        "--require-score",
        "require_scores",
        metavar="'NAME>=X'",
        multiple=True,
        help="Fail unless a score reaches this, as in 'top1>=0.9' or 'flip<=0.1'.",
    ),
    click.option(
        "--score-range",
        type=_span_or_ends,
        metavar="LOW:HIGH",
        help="An image's real values for black and white, as in -1:1. HIGH alone is 0:HIGH.  [default: 0:1]",
    ),
    click.option(
        "--samples-per-launch",
        type=click.IntRange(1, 1000),
        metavar="N",
        help="At most.  [default: what memory and time allow, up to 128]",
    ),
    click.option(
        "--feed",
        metavar="OUTPUT=INPUT",
        multiple=True,
        help="Carry this output into the next sample's input.",
    ),
)
