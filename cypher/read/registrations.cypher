UNWIND $rows AS name
MATCH (a:Agent {world: $world, name: name})-[r:WATCHES|PRODUCES]->(n)
USING INDEX SEEK a:Agent(world, name)
WHERE r.valid_to IS NULL
RETURN elementId(r) AS id, type(r) AS relation, properties(r) AS properties,
  a {label: 'Agent', .name} AS from, n {label: 'Node', .name} AS to
