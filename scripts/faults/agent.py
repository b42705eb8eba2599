"""An agent that notes what it was told about each thing that it tried."""

import asyncio
import re
import time
from collections import Counter
from dataclasses import dataclass, field

from scripts.benchmark.client import FAILURES, STATELESS, Client

HUNG_SEC = 45
"""Far above the patience that these runs set, plus the longest freeze."""
JOB_SEC = 180

DONE, NOT_DONE, UNKNOWN = "done", "not done", "unknown"


@dataclass
class Ledger:
    told: dict[str, str] = field(default_factory=dict)  # by the mark that each act leaves
    calls: int = 0
    hung: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    finished: Counter = field(default_factory=Counter)  # tasks whose `done` was acknowledged
    errors: Counter = field(default_factory=Counter)


class Agent:
    def __init__(self, name, url, ledger, client=None):
        self.name, self.ledger, self._acts = name, ledger, 0
        self._client = client or Client(url, revision=STATELESS, timeout=HUNG_SEC)

    def mark(self, kind):
        self._acts += 1
        return f"mark-{kind}-{self.name}-{self._acts}-end"

    async def _send(self, tool, arguments):
        self.ledger.calls += 1
        try:
            result = await self._client.request("tools/call", {"name": tool, "arguments": arguments})
        except TimeoutError:
            self.ledger.hung.append(f"{tool} {arguments}")
            return UNKNOWN, ""
        except FAILURES as error:
            self.ledger.errors[f"{type(error).__name__}: {str(error)[:60]}"] += 1
            await asyncio.sleep(0.2)
            return NOT_DONE if isinstance(error, ConnectionRefusedError) else UNKNOWN, ""
        text = "\n".join(block["text"] for block in result["content"])
        if not result.get("isError"):
            return DONE, text
        self.ledger.errors[f"{tool}: {re.sub(r'[0-9a-f]*[0-9][0-9a-f]*', 'N', text)[:90]}"] += 1
        return UNKNOWN if "unknown" in text.lower() else NOT_DONE, text

    async def call(self, tool, **arguments):
        """Follows a job to its end, and repeats a call with a `request_id` whose answer was lost."""
        verdict, text = await self._send(tool, arguments)
        lost, give_up = verdict == UNKNOWN, time.monotonic() + JOB_SEC
        while "request_id" in arguments and verdict != DONE and not text and time.monotonic() < give_up:
            verdict, text = await self._send(tool, arguments)
            lost = lost or verdict == UNKNOWN
        if verdict == DONE and (job := re.match(r"job_\w+(?= is )", text)):
            return await self._follow(job[0], give_up)
        return UNKNOWN if lost and verdict == NOT_DONE else verdict, text

    async def _follow(self, job, give_up):
        while time.monotonic() < give_up:
            verdict, text = await self._send("get_job", {"id": job})
            if "has no job" in text:
                self.ledger.wrong.append(f"{job} was handed out and then not found")
                return UNKNOWN, text
            if verdict == DONE and job not in text:
                return verdict, text
            # The failure may be get_job's own. It is the job's if the list says that the job has ended so.
            if verdict != DONE and text:
                ended = re.search(rf"{job} has ended \((\w+)\)", (await self._send("get_job", {}))[1])
                if ended and ended[1] != "ok":
                    return NOT_DONE if ended[1] in ("not_started", "refused", "invalid") else UNKNOWN, text
        self.ledger.hung.append(job)
        return UNKNOWN, ""

    async def act(self, mark, tool, **arguments):
        self.ledger.told[mark] = UNKNOWN
        self.ledger.told[mark], _ = await self.call(tool, **arguments)

    async def work_the_board(self, chance):
        mark = self.mark("task")
        once = {"request_id": mark} if chance.random() < 0.5 else {}
        await self.act(mark, "delegate_task", instruction=mark, **once)
        verdict, text = await self.call("take_task")
        if verdict == DONE and (task := re.search(r"\bT\d+\b", text)) and "mark-task" in text:
            if (await self.call("update_task", id=task[0], status="done"))[0] == DONE:
                self.ledger.finished[task[0]] += 1
            await self.call("read_messages")
