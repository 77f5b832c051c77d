// An author may have read an episode that was no fact at the time.
UNWIND $rows AS row
MATCH (input:Fact {world: $world, node: row.to.node, revision: row.to.revision})
USING INDEX SEEK input:Fact(world, node, revision)
UNWIND row.links AS link
WITH input, link
MATCH (fact:Fact {world: $world, node: link.from.node, revision: link.from.revision})
USING INDEX SEEK fact:Fact(world, node, revision)
WHERE input.asserted_at <= link.properties.asserted_at
CREATE (fact)-[r:DERIVED_FROM]->(input)
SET r = link.properties
