UNWIND $rows AS row
MATCH (reader:Node {world: $world, name: row.to.name})
USING INDEX SEEK reader:Node(world, name)
UNWIND row.links AS link
WITH reader, link
MATCH (input:Node {world: $world, name: link.from.name})
USING INDEX SEEK input:Node(world, name)
MATCH (input)-[r:INFORMS]->(reader) WHERE r.valid_to IS NULL
SET r += link.properties
