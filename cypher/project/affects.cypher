UNWIND $rows AS row
MATCH (parent:Node {world: $world, name: row.from.name})
USING INDEX SEEK parent:Node(world, name)
MATCH (child:Node {world: $world, name: row.to.name})
USING INDEX SEEK child:Node(world, name)
CREATE (parent)-[r:AFFECTS]->(child)
SET r = row.properties
