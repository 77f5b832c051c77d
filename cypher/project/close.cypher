// Ends relationships that this transaction has read. Nothing is deleted.
UNWIND $rows AS row
MATCH ()-[r]->() WHERE elementId(r) = row.id
SET r.valid_to = row.valid_to
