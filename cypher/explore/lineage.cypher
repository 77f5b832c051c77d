// The facts that a node's value rests on, at any distance, with their nodes and authors.
MATCH (node:Node {world: $world, name: $node})
MATCH (standing:Fact {world: $world, node: $node, revision: node.revision})
MATCH path = (standing)-[:DERIVED_FROM*0..]->(fact)
WHERE all(edge IN relationships(path) WHERE edge.valid_to IS NULL)
WITH DISTINCT fact LIMIT 100
MATCH authorship = (:Agent)-[:WROTE]->(:Episode)-[:ASSERTED]->(fact)-[:OF]->(:Node)
RETURN fact, authorship,
  [(fact)-[edge:DERIVED_FROM|GATHERS]->(input) WHERE edge.valid_to IS NULL | [edge, input]] AS inputs
