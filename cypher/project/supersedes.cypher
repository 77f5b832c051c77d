UNWIND $rows AS row
MATCH (later:Fact {world: $world, node: row.from.node, revision: row.from.revision})
USING INDEX SEEK later:Fact(world, node, revision)
MATCH (earlier:Fact {world: $world, node: row.to.node, revision: row.to.revision})
USING INDEX SEEK earlier:Fact(world, node, revision)
CREATE (later)-[r:SUPERSEDES]->(earlier)
SET r = row.properties
