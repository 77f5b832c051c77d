CREATE CONSTRAINT mwa_conflict IF NOT EXISTS FOR (c:Conflict) REQUIRE (c.world, c.id) IS UNIQUE
