"""Wheels of Hawser for the tests of updates.

So that no package index is needed, they require nothing, and find the dependencies where the tests do.
"""

import io
import site
import zipfile

from services.lib.releases.wheel import own_wheel, pack


def own_files():
    with zipfile.ZipFile(io.BytesIO(own_wheel())) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}


def wheel_of(version, changes=None, python="3.15", code=None):
    info = f"hawser_bridge-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: hawser-bridge\nVersion: {version}\nRequires-Python: >={python}\n"
    with zipfile.ZipFile(io.BytesIO(own_wheel())) as archive:
        (entry_points,) = (archive.read(name) for name in archive.namelist() if name.endswith("/entry_points.txt"))
    files = {
        f"{info}/METADATA": metadata.encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
        "dependencies.pth": "\n".join(site.getsitepackages()).encode(),
    }
    return pack((code or own_files()) | files | (changes or {}), info)


def publish(bridge, key_file, wheel, *flags, **options):
    (bridge.base / "new.whl").write_bytes(wheel)
    (bridge.base / "none.txt").touch()
    words = (bridge.base / "new.whl", "--key", key_file, "--requirements", bridge.base / "none.txt", *flags)
    return bridge.cli("release", "publish", *words, **options)
