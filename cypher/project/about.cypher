UNWIND $rows AS row
MATCH (conflict:Conflict {world: $world, id: row.from.id})
USING INDEX SEEK conflict:Conflict(world, id)
MATCH (node:Node {world: $world, name: row.to.name})
USING INDEX SEEK node:Node(world, name)
CREATE (conflict)-[r:ABOUT]->(node)
SET r = row.properties
