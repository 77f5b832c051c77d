MERGE (w:World {world: $world})
SET w += {name: $world, schema: $schema, log: $log, sequence: $sequence, revision: $revision}
