// The map, with the fact that stands on each node and the agents that watch or produce it.
MATCH (node:Node {world: $world}) WHERE node.name IS NOT NULL AND node.valid_to IS NULL
WITH node ORDER BY node.kind = 'member', node.name LIMIT 100
RETURN node,
  [(fact:Fact {revision: node.revision})-[of:OF]->(node) | [fact, of]] AS fact,
  [(node)-[edge:AFFECTS|MEMBER_OF]->(next) WHERE edge.valid_to IS NULL | [edge, next]] AS edges,
  [(agent)-[role:WATCHES|PRODUCES]->(node) WHERE role.valid_to IS NULL | [agent, role]] AS agents
