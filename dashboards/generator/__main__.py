"""python -m dashboards.generator [FOLDER]"""

import json
import sys
import warnings
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import fleet, model, performance, throughput

COMMITTED = Path(__file__).parent.parent / "grafana" / "json"


def _in_plain_sight(node: dict[str, object]) -> dict[str, object]:
    """The SDK tucks every link and annotation into a menu, and has no switch for it."""
    return {key: value for key, value in node.items() if (key, value) != ("placement", "inControlsMenu")}


def main(folder: Path) -> None:
    # The SDK deprecates the classic format, which is the only one that every Grafana reads.
    warnings.simplefilter("ignore", DeprecationWarning)
    for build in (fleet.build, performance.build, model.build, throughput.build):
        dashboard = build().build()
        plain = json.loads(json.dumps(dashboard, cls=JSONEncoder), object_hook=_in_plain_sight)
        text = json.dumps(plain, indent=2, sort_keys=True)
        (folder / f"{str(dashboard.uid).removeprefix('nxlab-')}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else COMMITTED)
