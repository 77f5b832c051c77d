// Finds the closed window that a time falls in.
CREATE INDEX mwa_window IF NOT EXISTS FOR (f:Fact) ON (f.world, f.node, f.valid_to)
