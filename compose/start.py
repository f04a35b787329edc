"""Starts the coordinator in its container, after making whatever it lacks of its own secrets."""

import os
import subprocess
import sys
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from nxlab import settings
from nxlab.errors import LabError
from nxlab.home import Home
from nxlab.jobs.faults import as_lab_error
from nxlab.store import schema, tokens
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import UNAVAILABLE, Database

SETTINGS = Path("/etc/nxlab/lab.toml")
SCRAPE_TOKEN = Path("/run/scrape/token")
SCRAPER = "prometheus"
PASSWORD_HINT = "\nNXLAB_DATABASE_PASSWORD in .env must be the one with which the database was first started."


def write(path: Path, content: bytes, mode: int) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    draft.chmod(mode)
    draft.replace(path)


def make_ssh_key() -> None:
    """The private key never leaves the volume; USB hosts are given the public one."""
    path = Path.home() / ".ssh" / "id_ed25519"
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, exist_ok=True)
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    write(path.with_suffix(".pub"), public + b" nxlab\n", 0o644)
    write(path, private, 0o600)


def make_scrape_token(database: Database) -> None:
    """Also replaces one that was revoked, or that a restore has suspended or does not know."""
    with database.write() as connection:
        found = tokens.find(connection, SCRAPE_TOKEN.read_text()) if SCRAPE_TOKEN.exists() else None
        if found and not found["suspended"]:
            return
        if any(token["name"] == SCRAPER for token in tokens.listed(connection)):
            tokens.revoke(connection, SCRAPER)
        token, _ = tokens.create(connection, SCRAPER, "viewer")
    # Prometheus is another user, and the only other container that mounts this volume.
    write(SCRAPE_TOKEN, token.encode(), 0o644)


def upgrade(home: Home, database: Database) -> None:
    """A migration runs only once, so this one must be given the jobs' files, which some of them rewrite."""
    storage = settings.load(home).storage
    schema.upgrade(database, Artifacts(settings.resolve(home, storage.artifacts), storage.min_free_mb))


def main() -> None:
    home = Home.from_environment()
    if not os.path.lexists(home.settings):
        home.settings.symlink_to(SETTINGS)
    make_ssh_key()
    try:
        database = Database(os.environ.get("NXLAB_DATABASE_URL"), home.database)
        database.wait_for_server()
        upgrade(home, database)
        make_scrape_token(database)
        database.close()
    except (LabError, OSError, *UNAVAILABLE) as raised:
        error = as_lab_error(raised)
        sys.exit(f"error: {error.message}" + (PASSWORD_HINT if error.code == "no-database" else ""))
    # Now, not at the first job, so that wireless and demo devices are back as soon as the lab is.
    subprocess.run(["adb", "start-server"], stdin=subprocess.DEVNULL, check=True, timeout=60)
    # Only the stack's own networks reach the container, and its port is published on the host's loopback.
    os.execvp("nxlab", ["nxlab", "serve", "--host", "0.0.0.0", "--plain-http"])


if __name__ == "__main__":
    main()
