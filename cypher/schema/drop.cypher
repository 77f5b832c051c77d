// Neo4j refuses this for an index that a constraint owns.
DROP INDEX $name IF EXISTS
