UNWIND $rows AS row
MATCH (group:Node {world: $world, name: row.to.name})
USING INDEX SEEK group:Node(world, name)
UNWIND row.links AS link
WITH group, link
MATCH (member:Node {world: $world, name: link.from.name})
USING INDEX SEEK member:Node(world, name)
MATCH (member)-[r:IN_GROUP]->(group) WHERE r.valid_to IS NULL
SET r += link.properties
