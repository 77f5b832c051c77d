UNWIND $rows AS row
MATCH (child:Node {world: $world, name: row.to.name})
USING INDEX SEEK child:Node(world, name)
UNWIND row.links AS link
WITH child, link
MATCH (parent:Node {world: $world, name: link.from.name})
USING INDEX SEEK parent:Node(world, name)
MATCH (parent)-[r:AFFECTS]->(child) WHERE r.valid_to IS NULL
SET r += link.properties
