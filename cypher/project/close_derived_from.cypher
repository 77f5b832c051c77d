UNWIND $rows AS row
MATCH (input:Fact {world: $world, node: row.to.node, revision: row.to.revision})
USING INDEX SEEK input:Fact(world, node, revision)
UNWIND row.links AS link
WITH input, link
MATCH (fact:Fact {world: $world, node: link.from.node, revision: link.from.revision})
USING INDEX SEEK fact:Fact(world, node, revision)
MATCH (fact)-[r:DERIVED_FROM]->(input) WHERE r.valid_to IS NULL
SET r += link.properties
