"""`bundle` saves what a game engine needs to run a job that passed."""

from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.documents.bundles import BundleManifest


@click.command()
@click.argument("job", metavar="JOB|NAME@TAG")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="The bundle's folder.")
@json_option
def bundle(job: str, out: Path, as_json: bool) -> None:
    """Save what an engine needs: VGFs, shaders, a C header, golden vectors and a manifest.

    The job must be a run on the backend nx that passed. With --json it prints the manifest.
    """

    def show(manifest: BundleManifest) -> None:
        output.line(f"Bundled job {manifest['job']} ({manifest['name']}) in {out}: {manifest['outcome']}")
        tops = (name.partition("/") for name in manifest["files"])
        output.line(f"  manifest.json, {', '.join(dict.fromkeys(top + slash for top, slash, _ in tops))}")
        for caution in manifest["cautions"]:
            output.line(caution)

    output.report(connect().bundle(job, out), as_json, show)
