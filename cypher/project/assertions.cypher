// New episodes with the facts that they assert. A row is a node's name and its writes, oldest first.
// A write is the number of its agent, whether it replaces the write before it, its episode, its fact
// and its place. They are lists, which cost both sides far less than maps; batch.rs gives their order.
UNWIND $agents AS name
MATCH (a:Agent {world: $world, name: name})
USING INDEX SEEK a:Agent(world, name)
WITH collect(a) AS agents, collect(name) AS names
UNWIND $rows AS row
WITH agents, names, row[0] AS node, row[1] AS writes
MATCH (n:Node {world: $world, name: node})
USING INDEX SEEK n:Node(world, name)
UNWIND writes AS write
WITH n, node, agents[write[0]] AS a, names[write[0]] AS agent, write[1] AS replaces_last,
  write[2] AS e, write[3] AS f, write[4] AS place
CREATE (episode:Episode {
  world: $world, node: node, agent: agent, revision: e[0], confidence: e[1], reason: e[2],
  value: e[3], name: e[4], time: e[5], action: e[6], status: e[7], removed: e[8], inputs: e[9],
  conflict: e[10], rule_applied: e[11], verdict: e[12]
}), (fact:Fact {
  world: $world, node: node, agent: agent, revision: e[0], confidence: e[1], reason: e[2],
  value: coalesce(f[0], e[3]), name: f[1], valid_from: f[2], valid_to: f[3], asserted_at: f[4],
  ended_at: f[5], ended_by: f[6]
}), (a)-[:WROTE]->(episode)-[:ASSERTED]->(fact)-[:OF]->(n), (episode)-[:ON]->(n)
WITH fact, replaces_last, place ORDER BY place
WITH collect(fact) AS facts, collect(replaces_last) AS replacing
CALL {
  WITH facts, replacing
  UNWIND [i IN range(1, size(facts) - 1) WHERE replacing[i]] AS i
  WITH facts[i] AS later, facts[i - 1] AS earlier
  CREATE (later)-[:SUPERSEDES]->(earlier)
}
// As in derived_from.cypher, but a link is its fact's place and then its window.
WITH facts
UNWIND $inputs AS row
MATCH (input:Fact {world: $world, node: row.to.node, revision: row.to.revision})
USING INDEX SEEK input:Fact(world, node, revision)
UNWIND row.links AS link
WITH input, link, facts[link[0]] AS fact
WHERE input.asserted_at <= link[2]
CREATE (fact)-[:DERIVED_FROM {
  valid_from: link[1], asserted_at: link[2], valid_to: link[3], ended_at: link[4]
}]->(input)
