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
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','salt','7/nX0aeRyG/8Mrf1b2jxsH7mkK+UCwGqUqDNQswIaY064jRxaRFBIm5+Slk3yRYWUVazfM+vjbKvFDyHfd6wEitfPCKCKsUX',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','96927a627bf2fbb4219a99e583ce2a7182e97f989bca8143273b36283e3372de','["96927a627bf2fbb4219a99e583ce2a7182e97f989bca8143273b36283e3372de", "[TOKEN:name:521bc149a51dc20f]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:name:521bc149a51dc20f]','pIQzuJd+ZR6tMypCvdbN9r7urzguXWOROwqmzr4hdIkjEqJ5EHCLk2pOC9PeAled/aRyWWIv36oph5Tk69h/kDHFde/ZrbnZNw7Vz8oAzla97+BfHg==',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','e44016da735ee0203704e422e8236453c03e2839884811e1ba7df92368e1ceaa','["e44016da735ee0203704e422e8236453c03e2839884811e1ba7df92368e1ceaa", "[TOKEN:pin:d22cef8019ae9e8d]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:pin:d22cef8019ae9e8d]','ou58bsFVDkbA9uu/AB94NlNi10CEzGS+2UsWx+Cwp631wYJzU+pBRvx4scw/cSHXFAdgkbscLtZ+hRJGqZa09x4i',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','6278a356b6596071ecdbc22df4aa74175baa037b3563c401236f88a8aeda73d1','["6278a356b6596071ecdbc22df4aa74175baa037b3563c401236f88a8aeda73d1", "[TOKEN:address:e79ba7b1b04bde69]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:address:e79ba7b1b04bde69]','WuKRRreewUxaqalqdxjaILwdCdzYp7BePhsVnC79TirqgTI3aXaHb+4HCl3qHKh/4lVY5xn3W+GWKKD4drMvA3G3C5mMj5JYYaRQfC1FpaMx5eY/JBjZlBbOpzd0XRaPLF17I0qmjA+u',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','481c05e9babeeef000ea256247250ff6b3d884fd0129df207a10337407be910c','["481c05e9babeeef000ea256247250ff6b3d884fd0129df207a10337407be910c", "[TOKEN:email:d92bf1155835f196]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:email:d92bf1155835f196]','JUln1aXiKhgQ6/TouEucRbo1mnPXZOubljXETfCDxFjVt06HiIbgvOl+rp2ZAf0fBVtL2JjfsMH/dt9kjyleMRD1w+WqcT4BwAcoYyu6mQ/f',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','restored','kkY5ln4W2cuZ1GILkmkiJj5UrNghyR75k4B+cumXsF4AiUJDNRgu7elwpfl0JmzmdR06Tqc4p/uZ3pxf6YfbECpc',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/files/given','email','["email", true]',0,NULL);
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
