// For each watched node, the declared nodes from which it lies downstream. Asking only for
// DISTINCT ends, with the known end written first, lets Neo4j search breadth first. It would
// otherwise list every path.
MATCH (agent:Agent {world: $world})-[watch:WATCHES]->(node:Node)
WHERE agent.name IS NOT NULL AND watch.valid_to IS NULL
OPTIONAL MATCH (node)-[membership:MEMBER_OF]->(family:Node) WHERE membership.valid_to IS NULL
WITH DISTINCT coalesce(family, node) AS watched
MATCH path = (watched)<-[:AFFECTS*0..]-(source)
WHERE all(edge IN relationships(path) WHERE edge.valid_to IS NULL)
// The rules list no more routes than this either.
WITH DISTINCT watched, source LIMIT 1000000
RETURN watched.name AS watched, collect(source.name) AS sources
