UNWIND $rows AS row
MATCH (family:Node {world: $world, name: row.to.name})
USING INDEX SEEK family:Node(world, name)
UNWIND row.links AS link
WITH family, link
MATCH (fact:Fact {world: $world, node: link.from.node, revision: link.from.revision})
USING INDEX SEEK fact:Fact(world, node, revision)
MATCH (fact)-[r:GATHERS]->(family) WHERE r.valid_to IS NULL AND r.revision = link.properties.revision
SET r += link.properties
