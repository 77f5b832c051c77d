CREATE CONSTRAINT mwa_episode IF NOT EXISTS
FOR (e:Episode) REQUIRE (e.world, e.node, e.revision) IS UNIQUE
