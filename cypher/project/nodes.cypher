// A row is a node's name, the time, its changes and its place. A node that comes back keeps its
// first `valid_from`; its relationships show the gap.
UNWIND $rows AS row
MERGE (n:Node {world: $world, name: row[0]})
ON CREATE SET n.valid_from = row[1]
SET n += row[2]
WITH n, row[3] AS place ORDER BY place
WITH collect(n) AS nodes
// As in member_of.cypher, but a link is its member's place and then its window.
UNWIND $families AS row
MATCH (family:Node {world: $world, name: row.to.name})
USING INDEX SEEK family:Node(world, name)
UNWIND row.links AS link
WITH family, link, nodes[link[0]] AS member
CREATE (member)-[:MEMBER_OF {
  valid_from: link[1], asserted_at: link[2], valid_to: link[3], ended_at: link[4]
}]->(family)
