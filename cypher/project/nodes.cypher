UNWIND $rows AS row
MERGE (n:Node {world: $world, name: row.name})
SET n += row
