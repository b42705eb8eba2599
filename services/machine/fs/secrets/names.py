"""The names that make a file a secret, or make its content worth a look. All are given in small letters."""

import fnmatch
import os
import re

SENSITIVE_FOLDERS = (".ssh", ".aws", ".gnupg")
SENSITIVE_FILES = (
    *(
        ".env",
        ".env.*",
        ".env-*",
        ".env_*",
        ".env~",
        "*.env",
        "#.env*#",
        ".dev.vars",
        ".dev.vars.*",
        ".flaskenv",
        ".secrets",
    ),
    *(
        ".envrc",
        ".envrc.*",
        "*.tfvars",
        "*.tfvars.json",
        "*.tfstate",
        "*.tfstate.backup",
        ".vault-token",
        ".vault_pass*",
    ),
    *(".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf", ".s3cfg", ".pypirc", ".htpasswd", ".dockercfg"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key", "*.kdbx", "kubeconfig", "*.kubeconfig"),
    *(
        "*.pem",
        "*.key",
        "*.p8",
        "*.p12",
        "*.pfx",
        "*.ppk",
        "*.jks",
        "*.keystore",
        "key.properties",
        "keystore.properties",
    ),
    *(
        "credentials.json",
        ".credentials.json",
        "client_secret*.json",
        "*service-account*.json",
        "*service_account*.json",
    ),
    *("serviceaccount*.json", "*-adminsdk-*.json", "secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml"),
    *(".secrets.*", "secrets.properties"),
)
BACKUP_ENDINGS = (".bak", ".backup", ".old", ".orig", ".save", ".local", ".swp", "~")
"""A copy such as `prod.env.bak` is what its original is."""
NOT_SENSITIVE = (
    *("*.example", "*.sample", "*.template", "*.dist", "*.pub", "example.env", "sample.env", "template.env"),
    *("cacert.pem", "cacerts.pem", "ca.pem", "*ca-bundle.pem", "ca-cert*.pem", "cert.pem", "roots.pem", "*chain.pem"),
)
LIKELY_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "pip.conf", "nuget.config", "auth.json", "token.json"),
    *("*mcp.json", "settings.local.json", "local.settings.json", "gradle.properties", "local.properties"),
    *(".sentryclirc", ".terraformrc", "local_settings.py", "wp-config.php"),
)
"""These are secrets only if they hold a credential, but then also where git does not ignore them."""
SOURCE_CODE = (
    *(".py", ".pyi", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".map", ".html", ".php", ".rb", ".go", ".rs", ".ex"),
    *(".exs", ".java", ".kt", ".swift", ".cs", ".c", ".cc", ".cpp", ".h", ".dart", ".lua"),
)
"""In these, only a quoted value can be a credential."""
PACKAGE_FOLDERS = ("node_modules", "site-packages")
"""Packages bring test keys and editor settings. A mount over one would keep the folder from being removed."""
GENERATED_FOLDERS = (
    *(*PACKAGE_FOLDERS, ".git", ".venv", "venv", ".tox", ".nox", "__pycache__", "vendor", "pods", ".pnpm-store"),
    *("dist", "build", "out", "target", "obj", "_build", "coverage", "htmlcov", ".gradle", ".terraform", ".yarn"),
    *(".next", ".nuxt", ".svelte-kit", ".turbo", ".angular", ".parcel-cache", ".cache", "cache", ".hypothesis"),
    *(".mypy_cache", ".ruff_cache", ".pytest_cache"),
)
"""Programs fill these with many files and rewrite them, so only names count there."""


def _any_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))


_SENSITIVE = _any_of(SENSITIVE_FILES)
_NOT_SENSITIVE = _any_of(NOT_SENSITIVE)
_LIKELY = _any_of(LIKELY_FILES)


def without_backup_ending(name: str) -> str:
    if not name.endswith(BACKUP_ENDINGS):
        return name
    return name[:-1] if name.endswith("~") else name.rpartition(".")[0]


def is_sensitive_name(name: str) -> bool:
    is_listed = _SENSITIVE.match(name) or (
        name.endswith(BACKUP_ENDINGS) and _SENSITIVE.match(without_backup_ending(name))
    )
    return bool(is_listed) and not _NOT_SENSITIVE.match(name)


def is_likely_name(name: str) -> bool:
    return bool(_LIKELY.match(without_backup_ending(name)))


def lies_in(folders: tuple[str, ...], path: str) -> bool:
    return not set(path.split(os.sep)).isdisjoint(folders)
