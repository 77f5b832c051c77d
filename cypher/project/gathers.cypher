UNWIND $rows AS row
MATCH (fact:Fact {world: $world, node: row.from.node, revision: row.from.revision})
USING INDEX SEEK fact:Fact(world, node, revision)
MATCH (family:Node {world: $world, name: row.to.name})
USING INDEX SEEK family:Node(world, name)
CREATE (fact)-[r:GATHERS]->(family)
SET r = row.properties
