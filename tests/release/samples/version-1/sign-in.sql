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
INSERT INTO "toolveto_entries" VALUES('','shared/sign-in','names 423952c63b3466e8bff38ae4e7112fef6992017fe4b58c4326a8bd0b6b657acb','["names 423952c63b3466e8bff38ae4e7112fef6992017fe4b58c4326a8bd0b6b657acb", {"version": 1, "names": ["kim", "u1"]}]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('','shared/sign-in','session 956c6199742b47eaf53dc1a20130cb7d101745f9b69524ccb449b54eb9108e1b','["session 956c6199742b47eaf53dc1a20130cb7d101745f9b69524ccb449b54eb9108e1b", {"version": 1, "terms": ["https://example.com/", "inbox", "email", "groups"], "began": 1800000000.0, "name": "kim", "groups": ["staff"], "aliases": ["u1"]}]',0,1800028800.0);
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
