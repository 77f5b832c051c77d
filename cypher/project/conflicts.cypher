UNWIND $rows AS row
MERGE (c:Conflict {world: $world, id: row.id})
SET c += row
