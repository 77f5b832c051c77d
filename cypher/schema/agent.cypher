CREATE CONSTRAINT mwa_agent IF NOT EXISTS FOR (a:Agent) REQUIRE (a.world, a.name) IS UNIQUE
