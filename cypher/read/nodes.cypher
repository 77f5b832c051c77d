UNWIND $rows AS name
MATCH (n:Node {world: $world, name: name}) USING INDEX SEEK n:Node(world, name)
RETURN n {label: 'Node', .name, .kind, .base, .revision, .valid_from, .valid_to} AS vertex
