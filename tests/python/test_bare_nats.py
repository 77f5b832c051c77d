"""An agent needs no SDK: nats-py alone writes, hears notices, and fills a gap."""

import json

import nats
from servers import DEADLINE_S


async def test_a_bare_nats_client(server):
    world = server.create_world()
    client = await nats.connect(server.connection["nats_url"])

    async def ask(subject, **body):
        reply = await client.request(
            f"mwa.{world}.{subject}", json.dumps(body).encode(), DEADLINE_S
        )
        return json.loads(reply.data)

    await ask("call.accountant", op="register", agent="accountant", watches=["cost_budget"])
    assert (await ask("write.planner", node="llm_provider", value="one"))["status"] == "applied"
    notices = await client.subscribe(f"mwa.{world}.notify.accountant")
    await ask("write.planner", node="llm_provider", value="two")

    while (notice := json.loads((await notices.next_msg(DEADLINE_S)).data))["seq"] < 2:
        pass
    assert (notice["value"], notice["affected_nodes"]) == ("two", ["cost_budget"])
    missed = await ask("call.accountant", op="get_notices", agent="accountant", after=0)
    assert [notice["value"] for notice in missed["notices"]] == ["one", "two"]
    assert (await ask("write.planner", node="nowhere", value=1))["code"] == "unknown_node"
    await client.close()
