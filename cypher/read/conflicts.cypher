// Conflicts and their rivals, as one row for each.
UNWIND $rows AS id
MATCH (c:Conflict {world: $world, id: id})<-[r:RIVAL_IN]-(e:Episode)
USING INDEX SEEK c:Conflict(world, id)
RETURN elementId(r) AS id, type(r) AS relation, properties(r) AS properties,
  e {label: 'Episode', .node, .revision, .status, .conflict} AS from,
  c {label: 'Conflict', .id, .status} AS to
