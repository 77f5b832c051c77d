// New episodes with the facts that they assert, and what those supersede and rest on. All facts are
// made before the first link, since one may lead to another.
CALL () {
  UNWIND $rows AS row
  MATCH (a:Agent {world: $world, name: row.episode.agent}) USING INDEX SEEK a:Agent(world, name)
  MATCH (n:Node {world: $world, name: row.episode.node}) USING INDEX SEEK n:Node(world, name)
  CREATE (a)-[:WROTE]->(e:Episode)-[:ASSERTED]->(f:Fact)-[:OF]->(n), (e)-[:ON]->(n)
  SET e = row.episode, e.world = $world, f = row.fact, f.world = $world
  RETURN collect([f, row.supersedes, row.inputs]) AS made
}
UNWIND made AS each
WITH each[0] AS fact, each[1] AS superseded, each[2] AS inputs
CALL (fact, superseded) {
  UNWIND superseded AS key
  MATCH (earlier:Fact {world: $world, node: key.node, revision: key.revision})
  USING INDEX SEEK earlier:Fact(world, node, revision)
  CREATE (fact)-[:SUPERSEDES]->(earlier)
}
CALL (fact, inputs) {
  UNWIND inputs AS link
  MATCH (input:Fact {world: $world, node: link.to.node, revision: link.to.revision})
  USING INDEX SEEK input:Fact(world, node, revision)
  CREATE (fact)-[r:DERIVED_FROM]->(input)
  SET r = link.properties
}
