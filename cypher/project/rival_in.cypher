// Each challenger names the facts that it meets, so those come more than once.
UNWIND $rows AS row
MATCH (conflict:Conflict {world: $world, id: row.to.id})
USING INDEX SEEK conflict:Conflict(world, id)
UNWIND row.links AS link
WITH conflict, link
MATCH (episode:Episode {world: $world, node: link.from.node, revision: link.from.revision})
USING INDEX SEEK episode:Episode(world, node, revision)
MERGE (episode)-[:RIVAL_IN]->(conflict)
