MATCH (v:Conflict|Node|Agent) WHERE v.world = $world
WITH v LIMIT 5000
DETACH DELETE v
RETURN count(*) AS deleted
