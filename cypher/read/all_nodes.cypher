MATCH (n:Node {world: $world}) USING INDEX SEEK n:Node(world, name) WHERE n.name IS NOT NULL
RETURN n {label: 'Node', .name, .kind, .base, .revision, .valid_from, .valid_to} AS vertex
