"""The home folder, which holds the config file and all state."""

import os
import secrets
from pathlib import Path


def home_dir() -> Path:
    """The folder is made on first use, for its owner alone."""
    if named := os.environ.get("HAWSER_HOME"):
        home = Path(named).expanduser().resolve()
    else:
        import platformdirs

        home = platformdirs.user_data_path("hawser", appauthor=False).resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if home.stat().st_mode & 0o077:
            home.chmod(0o700)
    except OSError as error:
        raise OSError(f"{home} can't be Hawser's home ({error.strerror}). Name a folder in HAWSER_HOME.") from None
    return home


def config_path() -> Path:
    named = os.environ.get("HAWSER_CONFIG")
    return Path(named).expanduser().absolute() if named else home_dir() / "config.yaml"


def write_private(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Writes a file of mode 0600 whole or not at all. Without `replace`, the first writer wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        publish = os.replace if replace else os.link
        publish(draft, path)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def home_secret(name: str) -> str:
    """Returns a random secret that the processes of one home share. Whichever asks first makes it."""
    path = home_dir() / "secrets" / name
    if not path.exists():
        write_private(path, f"hwk_{secrets.token_hex(20)}".encode(), replace=False)
    return path.read_text().strip()
