"""Stands in for a model, so that the team runs without a key. It prints its URL.

Like a real one, it never words two answers alike, and it answers some requests with a 429. It finds
a plan's topics after the question's colon, and a source's claims in lines like `ceo: Alice`.
"""

import contextlib
import itertools
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

OPENINGS = ["In short", "Put simply", "Briefly", "To be plain"]


def answer(request: dict[str, Any], number: int) -> dict[str, Any]:
    opening = f"{OPENINGS[number % len(OPENINGS)]} ({number})"
    if source := request.get("source"):
        confidence = 0.2 if "rumour" in source else 0.95
        claims = [
            {"topic": topic, "answer": text, "confidence": confidence}
            for topic, text in re.findall(r"^(\w+): (.+)$", source, re.MULTILINE)
        ]
        return {"summary": f"{opening}, it makes {len(claims)} claims.", "claims": claims}
    if "claim" in request:
        return {"text": f"{request['question']} {opening}, {request['claim']}."}
    topics = re.findall(r"\w+", request["question"].rpartition(":")[2])
    return {"questions": {topic: f"{opening}, what about the {topic}?" for topic in topics}}


class Model(BaseHTTPRequestHandler):
    numbers = itertools.count(1)

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        if (number := next(self.numbers)) % 3 == 0:
            self.reply(429, {"error": {"message": "slow down"}})
        else:
            content = json.dumps(self.think(json.loads(messages[1]["content"]), number))
            self.reply(200, {"choices": [{"message": {"role": "assistant", "content": content}}]})

    think = staticmethod(answer)

    def reply(self, status: int, body: dict[str, Any]) -> None:
        with contextlib.suppress(ConnectionError):  # The asker may have been killed.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.2")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 0
    with ThreadingHTTPServer(("127.0.0.1", port), Model) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
