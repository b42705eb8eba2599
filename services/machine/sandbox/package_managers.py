"""Leads uv, pnpm, Corepack, Maven and Gradle to what the owner has installed with them."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from services.machine.sandbox.downloads import cache_home, put_in_cache
from services.machine.sandbox.toolchains import Toolchains

LAST_STORE_WITH_NPM_NAMES = 10
MAVEN_SETTINGS = Path("maven/.m2/settings.xml")


def show_installed(tools: Toolchains, java: bool, network: bool) -> dict[str, str]:
    """Adds the owner's folders to `tools`, and returns the variables that name them."""
    user = Path.home()
    wanted = {"UV_PYTHON_INSTALL_DIR": _data_home() / "uv/python"}
    if not network:  # With the network, Corepack needs a folder that it can add to.
        wanted["COREPACK_HOME"] = cache_home() / "node/corepack"
    named = {name: os.environ.get(name) or str(default) for name, default in wanted.items()}
    variables = {name: path for name, path in named.items() if _has_entries(path) and tools.add_path(path)}
    if java:
        tools.add_path(str(maven_repository()))
        gradle = Path(os.environ.get("GRADLE_USER_HOME") or user / ".gradle", "caches")
        if tools.add_path(str(gradle / "modules-2")):
            variables["GRADLE_RO_DEP_CACHE"] = str(gradle)
    return variables


def _has_entries(folder: str) -> bool:
    return any(Path(folder).glob("[!.]*"))


def _data_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")


def maven_repository() -> Path:
    return Path.home() / ".m2/repository"


def maven_variables(cache: str) -> dict[str, str]:
    return {"MAVEN_OPTS": f"-Duser.home={cache}/maven"}


def write_maven_settings(cache: Path) -> None:
    with suppress(OSError):
        put_in_cache(io.BytesIO(_maven_settings(maven_repository()).encode()), cache, MAVEN_SETTINGS)


def _maven_settings(owners: Path) -> str:
    """Makes Maven look in the owner's local repository first, and copy what it needs from there."""
    source = f"<id>owner</id><url>{owners.as_uri()}</url>"
    for kind in ("releases", "snapshots"):  # What the owner built has no checksum.
        source += f"<{kind}><updatePolicy>always</updatePolicy><checksumPolicy>ignore</checksumPolicy></{kind}>"
    return (
        f"<settings><profiles><profile><id>owner</id><repositories><repository>{source}</repository></repositories>"
        f"<pluginRepositories><pluginRepository>{source}</pluginRepository></pluginRepositories></profile></profiles>"
        "<activeProfiles><activeProfile>owner</activeProfile></activeProfiles></settings>\n"
    )


@dataclass(frozen=True)
class PnpmStore:
    """pnpm refuses a `node_modules` from a store at another path, so a key's own lies where the owner's does."""

    path: str
    variables: dict[str, str]  # These keep pnpm from making a store in the project, which is another mount.


def pnpm_store(recorded: Iterable[str], search_path: str, off_limits: Callable[[str], bool]) -> PnpmStore | None:
    """An agent can write any path into `recorded`, so only a true store counts."""
    true_stores = [each for each in sorted(recorded) if os.path.isdir(f"{each}/files") and not off_limits(each)]
    if true_stores:
        path, _, version = true_stores[0].rpartition("/v")
    elif shutil.which("pnpm", path=search_path):
        path = _configured_store()
        versions = (each.name[1:] for each in Path(path).glob("v*"))
        version = max(filter(str.isdecimal, versions), key=int, default="")
    else:
        return None
    if off_limits(path) or os.path.realpath(path) != path:
        return None
    variables = {"pnpm_config_store_dir": path}
    if version and int(version) <= LAST_STORE_WITH_NPM_NAMES:  # npm warns of this name, so others do without.
        variables["npm_config_store_dir"] = path
    return PnpmStore(path, variables)


def unusual_stores(recorded: Iterable[str]) -> frozenset[str]:
    """Leaves out the store that a sandbox gets anyway."""

    def chosen(stores: list[str]) -> PnpmStore | None:
        return pnpm_store(stores, os.environ.get("PATH", ""), lambda path: False)

    return frozenset(each for each in recorded if chosen([each]) != chosen([]))


def _configured_store() -> str:
    user = Path.home()
    named = [value for name, value in os.environ.items() if re.fullmatch("(?i)p?npm_config_store_dir", name)]
    for file in (".config/pnpm/config.yaml", ".config/pnpm/rc", ".npmrc"):
        with suppress(OSError, ValueError):
            text = (user / file).read_text("utf-8-sig")
            named += re.findall(r"""(?m)^(?:storeDir *:|store-dir *=) *["']?([~/].*?)["']?\s*$""", text)
    default = Path(os.environ.get("PNPM_HOME") or _data_home() / "pnpm", "store")
    return os.path.abspath(os.path.expanduser(named[0] if named else default))
