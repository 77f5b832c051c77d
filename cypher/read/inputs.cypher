// What facts rest on now.
UNWIND $rows AS row
MATCH (f:Fact {world: $world, node: row.node, revision: row.revision})-[r:DERIVED_FROM|GATHERS]->(v)
USING INDEX SEEK f:Fact(world, node, revision)
WHERE r.valid_to IS NULL
RETURN elementId(r) AS id, type(r) AS relation, properties(r) AS properties,
  f {label: 'Fact', .node, .revision} AS from,
  CASE WHEN v:Fact THEN v {label: 'Fact', .node, .revision} ELSE v {label: 'Node', .name} END AS to
