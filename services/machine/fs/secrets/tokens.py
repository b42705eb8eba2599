"""Recognises credentials by their look, and by the names that they are given. Each pattern runs in linear time."""

import re

TOKEN = re.compile(
    r"(?<![\w-])(?:(?:hw[kb]_|sk-(?!ecdsa|ssh)|[sr]k_(?:live|test)_|whsec_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|npm_"
    r"|pypi-|hf_|dop_v1_|shpat_|SG\.|hvs\.|dckr_pat_|GOCSPX-|AGE-SECRET-KEY-)(?=[\w.-]{0,40}[A-Z0-9])[\w.-]{16,}+"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]*+)"
)
PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----")
WORD = re.compile(r"[A-Za-z0-9+_=-]{16,}+")

_SECRET_WORD = re.compile(
    r"secret|token(?!iz)|passw|passphrase|credential|cookie|authorization|(?:api|access|auth|private|signing)key"
    r"|(?<![a-z])(?:key|keys|pass|pwd|pw|pin|auth|salt|dsn)$"
)


def has_secret_word(name: str) -> bool:
    return bool(_SECRET_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def has_token(text: str) -> bool:
    return bool(TOKEN.search(text) or PRIVATE_KEY.search(text))


def looks_random(text: str) -> bool:
    """Names are made of words, while keys switch often between digits, capitals and small letters."""
    return any(
        len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[A-Z]{2}[a-z]{1,2}[A-Z]", word)) >= 3 for word in WORD.findall(text)
    )
