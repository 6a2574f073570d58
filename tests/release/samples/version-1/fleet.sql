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
INSERT INTO "toolveto_entries" VALUES('','shared/fleet','aef196978780988b-6750','["aef196978780988b-6750", {"version": 1, "host": "web-1", "pid": 6750, "program": "worker.py", "seen_at": 1800000000.0, "layers": [["org", "7", "03f05283c22fd9be5fc4166544ddc00ea2951ec0e16e0cc4c6ad4a0734c46e96"], ["shop", "2027.1", "ff71a7322a5f9217584b9da2a0caa0ba84e6739a8b5fa383c4bca8f5ac8a7267"]], "loaded_at": 1800000000.0, "fault": "", "watching": true}]',0,1800000060.0);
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
