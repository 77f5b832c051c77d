CREATE CONSTRAINT mwa_fact IF NOT EXISTS
FOR (f:Fact) REQUIRE (f.world, f.node, f.revision) IS UNIQUE
