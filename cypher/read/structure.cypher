// Every open relationship that a change of the map can end.
MATCH (n:Node {world: $world})<-[r:AFFECTS|MEMBER_OF|WATCHES|PRODUCES]-(v)
USING INDEX SEEK n:Node(world, name)
WHERE n.name IS NOT NULL AND r.valid_to IS NULL
RETURN elementId(r) AS id, type(r) AS relation, properties(r) AS properties,
  v {label: CASE WHEN v:Agent THEN 'Agent' ELSE 'Node' END, .name} AS from,
  n {label: 'Node', .name} AS to
