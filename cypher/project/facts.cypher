UNWIND $rows AS row
MATCH (e:Episode {world: $world, node: row.node, revision: row.revision})-[:ON]->(n)
USING INDEX SEEK e:Episode(world, node, revision)
CREATE (e)-[:ASSERTED]->(f:Fact {world: $world})-[:OF]->(n)
SET f += row
