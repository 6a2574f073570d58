BEGIN TRANSACTION;
CREATE TABLE toolveto_entries (
	session TEXT NOT NULL, 
	space TEXT NOT NULL, 
	name TEXT NOT NULL, 
	content TEXT NOT NULL, 
	secret BOOLEAN NOT NULL, 
	expires DOUBLE, 
	PRIMARY KEY (session, space, name)
);
INSERT INTO "toolveto_entries" VALUES('','root/live/lineage','quota-0c25412e','["quota-0c25412e", "quota-0c25412e"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('','root/live/lineage','832083eb708ca2820b33390d21d50bac','["832083eb708ca2820b33390d21d50bac", {"version": 1, "rules": {"quota-105d0f7d": ["quota-0c25412e", ["3", "null", "null"]]}}]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('','root/live/lineage','quota-105d0f7d','["quota-105d0f7d", "quota-0c25412e"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('','root/live/rule/quota-0c25412e','26ae784d194a5760464348329af4eb9fca2b27bbf823742c968a61543e3a1153','["26ae784d194a5760464348329af4eb9fca2b27bbf823742c968a61543e3a1153", {"version": 2, "uses": {"[\"refund\"]": [[1800000000.0, 2000000000, null]]}}]',0,NULL);
CREATE TABLE toolveto_schema (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "toolveto_schema" VALUES(1);
CREATE TABLE toolveto_sessions (
	session TEXT NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (session)
);
CREATE INDEX ix_toolveto_entries_expires ON toolveto_entries (expires);
CREATE INDEX ix_toolveto_sessions_expires ON toolveto_sessions (expires);
COMMIT;
