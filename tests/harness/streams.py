import asyncio
import contextlib
import threading

from tests.harness.agents import frame, task
from tests.harness.gateway import reason_of, wait_until


@contextlib.contextmanager
def open_stream(caller, agent, name):
    """A stream on which the agent is silent until it is told to finish."""
    may_finish, begun, earlier = threading.Event(), task("TASK_STATE_WORKING"), agent.script

    async def script(call):
        yield frame(call, {"task": begun})
        for _ in range(250):
            if may_finish.is_set():
                break
            await asyncio.sleep(0.02)
        may_finish.set()
        yield frame(call, {"task": begun | {"status": {"state": "TASK_STATE_COMPLETED"}}})

    agent.script = script
    with caller.streaming(name) as (response, events):
        assert response.is_success, response.read()
        assert "result" in next(events)
        agent.script = earlier
        yield Stream(agent, events, may_finish)


class Stream:
    def __init__(self, agent, events, may_finish):
        self.agent, self._events, self._may_finish = agent, events, may_finish

    def ending(self):
        """Why it ends by itself, with the agent silent."""
        [last] = self._events
        assert not self._may_finish.is_set(), "it ended only when the agent spoke"
        wait_until(lambda: not self.agent.open_streams)
        return reason_of(last)

    def finish(self):
        """None if the agent's last event arrives, or else why it does not."""
        self._may_finish.set()
        [last] = self._events
        return None if "result" in last else reason_of(last)
