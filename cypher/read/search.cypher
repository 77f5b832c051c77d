// The query also names the world, so that other worlds take none of the places. That term scores
// nothing, so a node with a score has matched a word.
CALL db.index.fulltext.queryNodes('mwa_search', $query, {limit: 64}) YIELD node, score
WHERE node.world = $world AND node.valid_to IS NULL AND score > 0
RETURN node.name AS name, score
ORDER BY score DESC, name
