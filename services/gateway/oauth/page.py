"""The consent page. It runs no script, loads nothing, and can't be framed."""

import base64
import hashlib
from html import escape

from starlette.responses import HTMLResponse

_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:1rem/1.5 system-ui,sans-serif;max-width:30rem;margin:12vh auto;padding:0 1.25rem;overflow-wrap:anywhere}"
    "h1{font-size:1.4rem}label{display:block;font-weight:600}"
    "input{font:1.2rem ui-monospace,monospace;width:100%;box-sizing:border-box;padding:.6rem;margin:.3rem 0 1rem}"
    "button{font:inherit;padding:.55rem 1.3rem;margin-right:.5rem;border:1px solid #767676;border-radius:.4rem}"
    "button:first-of-type{background:#0b57d0;border-color:#0b57d0;color:#fff}"
    "[role=alert]{border-left:.25rem solid #d93025;padding-left:.75rem}"
)
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "content-security-policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With none at all, a browser would post the form from the origin `null`.
    "cache-control": "no-store",
}


def _page(title: str, content: str, status: int) -> HTMLResponse:
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style><main><h1>{title}</h1>{content}</main></html>"
    )
    return HTMLResponse(html, status, _HEADERS)


def consent_page(name: str, publisher: str, destination: str, problem: str = "", status: int = 200) -> HTMLResponse:
    vouched = f"as described by <b>{escape(publisher)}</b>" if publisher else "as it calls itself"
    content = (
        f"<p><b><bdi>{escape(name)}</bdi></b> ({vouched}) asks to use your computers through this bridge.</p>"
        f"<p>Access goes to <b>{escape(destination)}</b>. Go on only if you began this yourself, just now.</p>"
        + (f'<p role="alert">{escape(problem)}</p>' if problem else "")
        + '<form method="post"><label for="code">Pairing code</label>'
        '<input id="code" name="pairing_code" required autofocus autocomplete="off" spellcheck="false" maxlength="64">'
        '<button>Allow</button><button name="deny" value="1" formnovalidate>Deny</button></form>'
        "<p>On the bridge's machine, <code>hawser connect generic</code> (or <code>chatgpt</code>, or "
        "<code>claude-web</code>) prints a code, and says what it allows. "
        "<code>hawser key revoke</code> takes that back.</p>"
    )
    return _page("Connect to Hawser", content, status)


def problem_page(problem: str, status: int = 400) -> HTMLResponse:
    content = f'<p role="alert">{escape(problem)}</p><p>Nothing was granted. Start again from the client.</p>'
    return _page("Hawser can't connect this client", content, status)
