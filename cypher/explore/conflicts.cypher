// The latest conflicts, each with its node, its rivals and their authors.
MATCH (conflict:Conflict {world: $world}) WHERE conflict.id IS NOT NULL
WITH conflict ORDER BY conflict.id DESC LIMIT 25
MATCH about = (conflict)-[:ABOUT]->(:Node)
MATCH rival = (:Agent)-[:WROTE]->(:Episode)-[:RIVAL_IN]->(conflict)
RETURN conflict, about, collect(rival) AS rivals
