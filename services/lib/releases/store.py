"""What the bridge keeps for its machines' updates: the signed release, and the public key that bundles pin."""

from pathlib import Path

from services.lib.config.home import home_dir, write_private

OLD_PYTHON_NOTICE = "Install-it,-then-run-the-Hawser-installer-again"
"""A 0.1.0 daemon has this in a warning once it has tried a release that needs a newer Python."""
_KEY_FILE = "published/public-key"


def release_path() -> Path:
    return home_dir() / "published" / "release"


def pinned_key() -> str:
    path = home_dir() / _KEY_FILE
    return path.read_text().strip() if path.exists() else ""


def pin_key(public: str) -> None:
    write_private(home_dir() / _KEY_FILE, public.encode())
