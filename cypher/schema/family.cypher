// Finds the family `review[file]` by its bare name, `review`. Only families have a `base`.
CREATE INDEX mwa_family IF NOT EXISTS FOR (n:Node) ON (n.world, n.base)
