"""Calls about things that exist, against the calls that made them."""

import itertools
import os
import random
from dataclasses import dataclass

import msgspec

from tests.benchmarks.proxy import load
from tests.benchmarks.proxy.contestants import AGENT_PATH, SMALL, STORE_PATH, Contestant, new_record
from tests.benchmarks.proxy.measures import CONNECTIONS
from tests.benchmarks.proxy.report import ratios

_STORED = 20_000


@dataclass
class Reader(Contestant):
    """A contestant that sends prepared requests in a random order, and repeats none until it has sent them all."""

    prepared: object = ()

    def __post_init__(self):
        self._requests = itertools.cycle(random.sample(self.prepared, len(self.prepared)))

    def requests(self):
        return self._requests


async def _store(firm, path, parts):
    """Returns each call's login and result. The gateway is then restarted, so that it has none of them in memory."""
    jobs, stored = zip(firm.start().bearers(), parts, strict=False), []

    async def keep_sending():
        connection = await load.Connection.to(firm.port)
        for login, part in jobs:
            await connection.ask(load.request(path, login, part))
            stored.append((login, part, msgspec.json.decode(connection.body)["result"]))
        connection.transport.close()

    await load.together(keep_sending, CONNECTIONS)
    firm.stop()
    firm.start()
    return stored


async def get_task(field):
    with field.new_firm("get-task") as firm:
        requests = [
            load.rpc_request(AGENT_PATH, login, "GetTask", {"id": result["task"]["id"]})
            for login, _, result in await _store(firm, AGENT_PATH, [SMALL] * _STORED)
        ]
        contestants = {
            "SendMessage": Contestant(firm, AGENT_PATH, firm.bearers),
            "GetTask": Reader(firm, AGENT_PATH, prepared=requests),
        }
        rounds = await field.alternate(
            f"GetTask of {_STORED:,} stored tasks, 32 connections", contestants, CONNECTIONS, is_brief=True
        )
    field.targets.at_least("GetTask, of SendMessage's rate", ratios(*reversed(rounds.values()), "rate"), 0.8)


async def get_record(field):
    with field.new_firm("get-record") as firm:
        firm.write_rules('permit (principal is Client, action, resource == Collection::"default/quotes");', "reads")
        requests = [
            load.request(STORE_PATH, login, _get_of(part["data"]["input"]))
            for login, part, _ in await _store(
                firm, STORE_PATH, [new_record(os.urandom(8).hex()) for _ in range(_STORED)]
            )
        ]
        contestants = {
            "records.put": Contestant(firm, STORE_PATH, firm.bearers, new_record),
            "records.get": Reader(firm, STORE_PATH, prepared=requests),
        }
        title = f"records.get of {_STORED:,} stored keys, 32 connections"
        rounds = await field.alternate(title, contestants, CONNECTIONS, is_brief=True)
    field.targets.at_least("records.get, of records.put's rate", ratios(*reversed(rounds.values()), "rate"), 0.8)


def _get_of(put):
    return {"data": {"skill": "records.get", "input": {"collection": put["collection"], "key": put["key"]}}}


MEASURES = (get_task, get_record)
