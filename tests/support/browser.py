"""Headless Chromium: the system's own, driven by playwright."""

import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from support.needs import program

# Software WebGL, and no name resolves but loopback, so that a test can reach nothing else.
_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextlib.contextmanager
def page(width=1280, height=900, **options):
    """A page whose `errors` lists uncaught exceptions, and `outside` the addresses it asked for elsewhere."""
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_FLAGS)
        try:
            tab = browser.new_page(viewport={"width": width, "height": height}, **options)
            tab.set_default_timeout(120_000)
            tab.errors, tab.outside = [], []
            tab.on("pageerror", lambda error: tab.errors.append(str(error)))
            tab.on("request", lambda request: _note_outside(request.url, tab.outside))
            yield tab
        finally:
            browser.close()


def check_looks(tab, name):
    """Checks what must hold of every page, in light and in dark, and saves it in any folder NXLAB_SCREENSHOTS."""
    backgrounds = set()
    for scheme in ("dark", "light"):
        tab.emulate_media(color_scheme=scheme)
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("NXLAB_SCREENSHOTS"):
            tab.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)
    assert len(backgrounds) == 2
    assert (tab.errors, tab.outside, tab.locator("script").count()) == ([], [], 0), tab.url
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), tab.url


def _note_outside(url, outside):
    parts = urlsplit(url)
    if parts.scheme in ("http", "https") and parts.hostname not in ("127.0.0.1", "localhost"):
        outside.append(url)
