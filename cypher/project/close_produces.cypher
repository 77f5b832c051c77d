UNWIND $rows AS row
MATCH (node:Node {world: $world, name: row.to.name})
USING INDEX SEEK node:Node(world, name)
UNWIND row.links AS link
WITH node, link
MATCH (agent:Agent {world: $world, name: link.from.name})
USING INDEX SEEK agent:Agent(world, name)
MATCH (agent)-[r:PRODUCES]->(node) WHERE r.valid_to IS NULL
SET r += link.properties
