// Only nodes are indexed, with the words of their standing value, so a superseded value matches
// no question and the index does not grow with history.
CREATE FULLTEXT INDEX mwa_search IF NOT EXISTS
FOR (n:Node) ON EACH [n.search_world, n.search_name, n.search_description, n.search_value]
OPTIONS {indexConfig: {`fulltext.analyzer`: 'english'}}
