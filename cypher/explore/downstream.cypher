// All that a change to a node reaches on the map, and the agents that watch or produce it.
MATCH (changed:Node {world: $world, name: $node})
OPTIONAL MATCH (changed)-[member:MEMBER_OF]->(family) WHERE member.valid_to IS NULL
WITH coalesce(family, changed) AS start
MATCH path = (start)-[:AFFECTS*0..]->(node)
WHERE all(edge IN relationships(path) WHERE edge.valid_to IS NULL)
WITH DISTINCT node
RETURN node,
  [(node)-[edge:AFFECTS]->(next) WHERE edge.valid_to IS NULL | [edge, next]] AS edges,
  [(agent)-[role:WATCHES|PRODUCES]->(node) WHERE role.valid_to IS NULL | [agent, role]] AS agents
