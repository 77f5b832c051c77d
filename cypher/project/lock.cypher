// Takes the world's write lock until the transaction ends, and gives the marker as it is then.
MERGE (w:World {world: $world})
SET w.name = $world
RETURN w.schema AS schema, w.log AS log, w.sequence AS sequence, w.revision AS revision
