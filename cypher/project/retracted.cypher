UNWIND $rows AS row
MATCH (fact:Fact {world: $world, node: row.to.node, revision: row.to.revision})
USING INDEX SEEK fact:Fact(world, node, revision)
UNWIND row.links AS link
WITH fact, link
MATCH (episode:Episode {world: $world, node: link.from.node, revision: link.from.revision})
USING INDEX SEEK episode:Episode(world, node, revision)
CREATE (episode)-[:RETRACTED]->(fact)
