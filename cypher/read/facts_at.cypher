// The fact that stood on each node at a revision.
UNWIND $rows AS row
CALL (row) {
  MATCH (f:Fact {world: $world, node: row.node}) USING INDEX SEEK f:Fact(world, node, revision)
  WHERE f.revision <= row.at AND f.asserted_at <= row.at AND coalesce(f.ended_at > row.at, true)
  RETURN f ORDER BY f.world DESC, f.node DESC, f.revision DESC LIMIT 1
}
WITH DISTINCT f
RETURN f {label: 'Fact', .node, .revision, .asserted_at, .ended_at, .valid_from, .valid_to} AS vertex
