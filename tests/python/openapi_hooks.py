"""Swaps valid generated names for ones that exist, so that requests get as far as the rules."""

import os
import re

import schemathesis

# One would end the world that the others use, and the other's answer has no end.
NOT_IN_THE_REAL_WORLD = ("delete_world", "follow_events")
NODES = ("user_intent", "llm_provider", "cost_budget")


@schemathesis.hook
def before_call(context, case, kwargs):
    is_kept_out = case.operation.definition.raw["operationId"] in NOT_IN_THE_REAL_WORLD
    for fields in (case.path_parameters, case.query, case.body):
        if isinstance(fields, dict):
            make_real(fields, "missing" if is_kept_out else os.environ["WORLD"])


def make_real(fields, world):
    if isinstance(name := fields.get("world"), str) and re.fullmatch(r"[\w-]{1,64}", name, re.A):
        fields["world"] = world
    if isinstance(node := fields.get("node"), str) and len(node) % 4:
        fields["node"] = NODES[len(node) % len(NODES)]
    if re.fullmatch(r"\+?\d{1,20}", str(fields.get("wait_ms"))):
        fields["wait_ms"] = type(fields["wait_ms"])(0)


schemathesis.serializer.alias("application/x-ndjson", "text/plain")
