// The closed windows that end within a span of time.
UNWIND $rows AS row
MATCH (f:Fact {world: $world, node: row.node}) USING INDEX SEEK f:Fact(world, node, valid_to)
WHERE f.valid_to > row.after AND f.valid_to <= row.until
WITH DISTINCT f
RETURN f {label: 'Fact', .node, .revision, .asserted_at, .ended_at, .valid_from, .valid_to} AS vertex
