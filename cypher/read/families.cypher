UNWIND $rows AS base
MATCH (n:Node {world: $world, base: base}) USING INDEX SEEK n:Node(world, base)
RETURN n {label: 'Node', .name, .kind, .base, .revision, .valid_from, .valid_to} AS vertex
