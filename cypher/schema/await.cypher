CALL db.awaitIndex($name, 50)
