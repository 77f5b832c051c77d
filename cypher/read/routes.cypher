// For each watched node, the declared nodes from which it lies downstream. Asking only for
// DISTINCT ends lets Neo4j search breadth first, where it would otherwise list every path.
MATCH (agent:Agent {world: $world})-[watch:WATCHES]->(node:Node)
WHERE agent.name IS NOT NULL AND watch.valid_to IS NULL
OPTIONAL MATCH (node)-[membership:MEMBER_OF]->(family:Node) WHERE membership.valid_to IS NULL
WITH DISTINCT coalesce(family, node) AS watched
MATCH path = (source)-[:AFFECTS*0..]->(watched)
WHERE all(edge IN relationships(path) WHERE edge.valid_to IS NULL)
WITH DISTINCT watched, source
RETURN watched.name AS watched, collect(source.name) AS sources
