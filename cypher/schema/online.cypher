// The indexes of this folder that are ready. Each is named `mwa_` and its file's name.
SHOW INDEXES YIELD name, state WHERE name STARTS WITH 'mwa_' AND state = 'ONLINE'
RETURN name
