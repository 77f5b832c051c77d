"""One agent sets a topic; another redoes the headline whenever the topic changes."""

from mwa import WorldAgent

nodes = {"topic": {"impact": "high", "affects": ["headline"]}, "headline": {"impact": "low"}}
team = {"domain": "quickstart", "nodes": nodes}
editor = WorldAgent(name="editor", harness_map=team)
writer = WorldAgent(name="writer", harness_map=team)


@writer.produces("headline")
def headline(inputs):
    return f"Five things to know about {inputs['topic']}"


with writer:
    for topic in ["tides", "volcanoes"]:
        editor.world.write("topic", topic)
        editor.world.settled()
        print(editor.world.read("headline"))
