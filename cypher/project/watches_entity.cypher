UNWIND $rows AS row
MATCH (entity:Entity {world: $world, key: row.to.key})
USING INDEX SEEK entity:Entity(world, key)
UNWIND row.links AS link
WITH entity, link
MATCH (agent:Agent {world: $world, name: link.from.name})
USING INDEX SEEK agent:Agent(world, name)
CREATE (agent)-[r:WATCHES]->(entity)
SET r = link.properties
