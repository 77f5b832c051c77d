UNWIND $rows AS row
MATCH (f:Fact {world: $world, node: row.node, revision: row.revision})
USING INDEX SEEK f:Fact(world, node, revision)
RETURN f {label: 'Fact', .node, .revision, .value} AS vertex
