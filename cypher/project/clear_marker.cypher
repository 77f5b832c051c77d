MATCH (w:World {world: $world})
DETACH DELETE w
