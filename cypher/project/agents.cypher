UNWIND $rows AS row
MERGE (:Agent {world: $world, name: row.name})
