"""What a handler knows of the call that it serves."""

import asyncio
import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from bus_schema.approvals import ALWAYS
from bus_schema.base import Envelope, Note
from bus_schema.calls import Failure, NeedsApproval, ToolCall
from services.lib.tools.errors import Held

TOO_LATE = Failure("not_started", "The call waited past its deadline, so it was not started. Send it again.")


def digest(*parts: object) -> str:
    return hashlib.blake2b(msgspec.msgpack.encode(parts, order="sorted"), digest_size=16).hexdigest()


class Call:
    def __init__(self, envelope: Envelope[Any], notify: Callable[[Note], object] = lambda note: None) -> None:
        self.envelope = envelope
        self.id = envelope.id
        self.caller = envelope.caller
        self.notify = notify
        """Tells the caller something before the reply. A note may be lost."""
        self.stop_reason = ""
        """This says why the handler was cancelled. It stays empty if the process is merely shutting down."""
        self.task: asyncio.Task[None] | None = None

    def stop(self, reason: str) -> None:
        """Cancels the handler. It may catch that, clean up and still return a reply."""
        if not self.stop_reason:
            self.stop_reason = reason
            if self.task:
                self.task.cancel()

    def asks_for(self, action: str) -> bool:
        """Whether the owner wants to approve every `write`, `delete`, `command` or `server` call."""
        body = self.envelope.body
        return isinstance(body, ToolCall) and action in body.ask_for

    def require_approval(self, reason: str, preview: str, kind: str, lasting: str = "", unseen: object = None) -> bool:
        """Returns only if the owner agreed to these very arguments and this preview. Call it before any change.

        Otherwise the handler ends here, and is run again from its start after the approval.
        `lasting` names a setting that would spare the question. The result says whether the owner wants it saved.
        `unseen` is what the approval also depends on, though the preview may not show it.
        """
        shown = (self.id, self.envelope.body.describe(), reason, preview)
        wanted = digest(*shown, unseen)
        # A request that version 0.1.0 stored has a digest of only what was shown.
        is_approved = wanted in self.envelope.approved or digest(*shown) in self.envelope.approved
        if not is_approved and not self.caller.is_owner:
            raise Held(NeedsApproval(reason, preview, wanted, kind, lasting))
        return ALWAYS + wanted in self.envelope.approved
