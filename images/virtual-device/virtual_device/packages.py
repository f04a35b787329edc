"""The package manager, for the one package there is. Whatever APK is installed, the app is ours."""

import base64
import hashlib
import io
import json
import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from virtual_device import stand_ins
from virtual_device.layout import APP_DATA, APP_UID, PACKAGE, SYSTEM, make_folder, set_flag

_APPS = Path("/data/app")
_LOCKED_DATA = SYSTEM / "locked-data"


class InstallError(Exception):
    """Its text is what stands between the brackets of `Failure [...]`."""


@dataclass(frozen=True)
class App:
    sha256: str
    signer: str = "unknown"
    variant: str = ""
    slowdown: float = 1.0
    debuggable: bool = True

    @classmethod
    def of(cls, apk: bytes) -> "App":
        try:
            with zipfile.ZipFile(io.BytesIO(apk)) as archive:
                ours = stand_ins.DESCRIPTION in archive.namelist()
                description = json.loads(archive.read(stand_ins.DESCRIPTION)) if ours else {}
        except zipfile.BadZipFile:
            raise InstallError("INSTALL_PARSE_FAILED_NOT_APK: Failed to parse base.apk") from None
        return cls(hashlib.sha256(apk).hexdigest(), **description)


class Packages:
    def __init__(self) -> None:
        self.install_count = 0
        self.lock_storage(False)
        self.path = next(_APPS.glob("*/*/base.apk"), None)
        self.app = App.of(self.path.read_bytes()) if self.path else None

    def preinstall(self) -> None:
        self.install(stand_ins.apk())
        self.install_count = 0
        (APP_DATA / stand_ins.LAYER_FILE).write_bytes(stand_ins.layer())
        os.chown(APP_DATA / stand_ins.LAYER_FILE, APP_UID, APP_UID)

    def install(self, apk: bytes) -> None:
        app = App.of(apk)
        if self.app and self.app.signer != app.signer:
            raise InstallError(
                f"INSTALL_FAILED_UPDATE_INCOMPATIBLE: Existing package {PACKAGE} signatures do not match "
                "newer version; ignoring!"
            )
        self._remove_apk()
        outer, inner = (base64.urlsafe_b64encode(os.urandom(16)).decode() for _ in range(2))
        path = _APPS / f"~~{outer}" / f"{PACKAGE}-{inner}" / "base.apk"
        path.parent.mkdir(parents=True)
        path.write_bytes(apk)
        self._record(path, app)
        self.install_count += 1
        self._make_data()

    def uninstall(self) -> None:
        self._remove_apk()
        self._record(None, None)
        shutil.rmtree(self._data)

    def clear_data(self) -> None:
        shutil.rmtree(self._data)
        self._make_data()

    def lock_storage(self, locked: bool) -> None:
        """Until the first unlock, the app's folder is not there under its name."""
        old, self._data = (APP_DATA, _LOCKED_DATA) if locked else (_LOCKED_DATA, APP_DATA)
        if old.exists():
            old.rename(self._data)

    def _make_data(self) -> None:
        """`files` is not made until the app asks for it, which this one never does."""
        make_folder(self._data, APP_UID, 0o700)
        for name in ("cache", "code_cache"):
            make_folder(self._data / name, APP_UID, 0o771)

    def _remove_apk(self) -> None:
        if self.path:
            shutil.rmtree(self.path.parent.parent)

    def _record(self, path: Path | None, app: App | None) -> None:
        self.path, self.app = path, app
        set_flag(SYSTEM / "installed", app is not None)
        set_flag(SYSTEM / "debuggable", app is not None and app.debuggable)
