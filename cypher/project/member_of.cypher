UNWIND $rows AS row
MATCH (family:Node {world: $world, name: row.to.name})
USING INDEX SEEK family:Node(world, name)
UNWIND row.links AS link
WITH family, link
MATCH (member:Node {world: $world, name: link.from.name})
USING INDEX SEEK member:Node(world, name)
CREATE (member)-[r:MEMBER_OF]->(family)
SET r = link.properties
