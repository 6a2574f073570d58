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
INSERT INTO "toolveto_entries" VALUES('s1','prompt','messages','7nU1DqGqyIGIwQffegBBdZummeu+m/KaGOuZwp/H+4rZ1Nbqi1UbnCVNAU/HkRHQSWeyIq930aCKQOhOBWj8OtZ8kXM6XnJ+nFmR7URk9EZBzsiCHJ7qIrJAGA==',1,NULL);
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
