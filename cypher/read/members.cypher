UNWIND $rows AS prefix
CALL (prefix) {
  MATCH (n:Node {world: $world}) USING INDEX SEEK n:Node(world, name)
  WHERE n.name STARTS WITH prefix
  RETURN n LIMIT $limit
}
RETURN n {label: 'Node', .name, .kind, .base, .revision, .valid_from, .valid_to} AS vertex
