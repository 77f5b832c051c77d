// What was true at a time, such as '2026-03-01T09:00:00Z'. A window holds its start, not its end.
WITH datetime($time) AS time
MATCH (fact:Fact {world: $world})
WHERE fact.node IS NOT NULL AND fact.revision IS NOT NULL
  AND fact.valid_from <= time AND (fact.valid_to IS NULL OR time < fact.valid_to)
RETURN fact.node AS node, fact.value AS value, fact.agent AS agent, fact.revision AS revision,
  fact.valid_from AS valid_from, fact.valid_to AS valid_to
ORDER BY node
