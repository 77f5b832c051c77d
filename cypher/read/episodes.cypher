UNWIND $rows AS row
MATCH (e:Episode {world: $world, node: row.node, revision: row.revision})
USING INDEX SEEK e:Episode(world, node, revision)
RETURN e {label: 'Episode', .node, .revision, .agent, .value, .confidence, .reason, .inputs,
  .status, .conflict} AS vertex
