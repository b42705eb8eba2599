"""What the bridge keeps for its machines' updates: the signed release, and the public key that bundles pin."""

from pathlib import Path

from services.lib.config.home import home_dir, write_private


def release_path() -> Path:
    return home_dir() / "published" / "release"


def _key_path() -> Path:
    return home_dir() / "published" / "public-key"


def pinned_key() -> str:
    return _key_path().read_text().strip() if _key_path().exists() else ""


def pin_key(public: str) -> None:
    write_private(_key_path(), public.encode())
