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
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','salt','SSHg9G1BuChQja74xQsfmyCh7MK9F6ySfd6Ph/u5cuBEQzPHeaGgsVdp2Ug5EKdRJSL8vrQrOB/TY26H+B/XSI4FjIN2Y+K2',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','aeafd0bb590f802f406ce93929b6363b24912d4aa04bf41160f942e84dabecdd','["aeafd0bb590f802f406ce93929b6363b24912d4aa04bf41160f942e84dabecdd", "[TOKEN:name:0395e82754105a1b]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:name:0395e82754105a1b]','ZdLZN3Vgk9+7J6TQzLYiXN5Ckaaw4fVj8CWRitUag1oFTtO/4T5sc5ZrA1BMTgZWWcOQq3Ln7f2I6mFG8J+DbuiCIe1x6/GLWHD1Ewqh31vWsMDg9w==',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','47e973fd113c1c2c244933101e60510fab8ee524e0381576dbbb06de24f71b53','["47e973fd113c1c2c244933101e60510fab8ee524e0381576dbbb06de24f71b53", "[TOKEN:pin:eaed6174d4be95d5]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:pin:eaed6174d4be95d5]','tTA4ADXrFiEpl3H0T+ASPT9CABg3CX+4TPd7tk9lBiXRPc6OJD4yRAV+FxjiTemOsDpN4C+1cTeQTa4MgWcPOB71',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','92fc3eea417c25976ddc014f5507953c90d141add7d4a7a4480678926707480e','["92fc3eea417c25976ddc014f5507953c90d141add7d4a7a4480678926707480e", "[TOKEN:address:32966553254079a6]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:address:32966553254079a6]','rfiUTllDCtspojm1QJS6GmnbzGtU0YqouiefiM+5XS2X+WQ43Bv4N9DHx8K6wukYwBsu5N8rj3lH6A9s9HS43Nz2u9jS+9nv6kHj5E4WimpxEUi0zkqfoC5m4M2TgpKEWa8Qk6bnOXmQ',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','43fccc9ac06b98130eb1a6e7c07074539ab2b7899c2514780ee793c0930397fc','["43fccc9ac06b98130eb1a6e7c07074539ab2b7899c2514780ee793c0930397fc", "[TOKEN:email:2e873c12f7e6e420]"]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','[TOKEN:email:2e873c12f7e6e420]','T93MaeWM/4gRg9I46QEXAwEfqBlhcC3mFSgmmRz4r2Q0cwRDmL0ypDIvfF4wDLRAfhTDVAfG9mZ4eA/K8Xe5dcG+6Vdtvh/OetHOl+AQA7k1',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','hidden 0','OZvy+AIENp7XLcNkW/RD0J3UNlWIIP2B1vJThzuGH3TkGtX33PF3YvFcbNTT9FmvH4h+Xm+/L2p9k5KOdbXU2ZMPieuYpK4jsMfc6FKHmw8GuyNGp1iP0h3+SJfu8AtedpZMEOxnqd9dI2OpVcDcss6bHdNgVp/qFDceptYy2R/WkD0iBV6gljSx',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','hidden head','["hidden head", {"version": 2, "id": "947619769c2a7092a6dd13b84532e68a", "last": 0, "stamp": "2bc7ef214c137540"}]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people/sent','0f9a17bea66305424883afa52ec00aca3f42edeab54902cc068a4889fdba6463','["0f9a17bea66305424883afa52ec00aca3f42edeab54902cc068a4889fdba6463", true]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','restored 0','ftZeNCd56eFwXb9ITJCVmKyKqypyv6cZhDStJIegrXe9LUxhKkJ99Bv0SwElD5UC914TwWcFz8tWlwwQh6yB9+qeygCCRYuWtfMS4cT8Fdh+dBJHvxv1csHCPVa5EwlU',1,NULL);
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/people','restored head','["restored head", {"version": 2, "id": "031b1088a9a56310f8c7fb674c870509", "last": 0, "stamp": "5f226ffa8c3fc2ba"}]',0,NULL);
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
