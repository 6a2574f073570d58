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
INSERT INTO "toolveto_entries" VALUES('s1','root/live/rule/one-refund','used','["used", {"version": 2, "uses": {"[\"refund\"]": [[1800000000.0, 1000000000, null]]}}]',0,NULL);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox','request b316b07c838e0fb5','["request b316b07c838e0fb5", {"version": 2, "id": "b316b07c838e0fb5", "sort": "call", "session": "s1", "agent": null, "user": null, "cwd": null, "tool": "deploy", "args": {"to": "staging"}, "asks": [{"rule": "deploys", "reason": "Rule deploys asks about this call: not to equals \"laptop\"; to = staging", "source": "policy.toml:16", "matched": "not to equals \"laptop\"; to = staging", "approvers": []}], "priority": 0, "created": 1800000000.0, "expires": 1800000300.0, "status": "pending", "answered_by": null, "answered_at": null, "comment": "", "always": false, "used": false, "fingerprint": "ef870ccce6af6f3b2220d3bf9a08d44f51236a17eb2177f8fc35b24583197cc0"}]',0,1802592300.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/open','b316b07c838e0fb5','["b316b07c838e0fb5", true]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/history','0001800000000.000000 b316b07c838e0fb5','["0001800000000.000000 b316b07c838e0fb5", true]',0,1802592300.0);
INSERT INTO "toolveto_entries" VALUES('s1','shared/inbox','call 7c5ae7686f6550bd323c800a88bb4f0536e8a39125e9176e0873497aa1d221de','["call 7c5ae7686f6550bd323c800a88bb4f0536e8a39125e9176e0873497aa1d221de", "b316b07c838e0fb5"]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('','root/requests/sessions','b316b07c838e0fb5','["b316b07c838e0fb5", "s1"]',0,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('s1','root/requests','b316b07c838e0fb5','6PzbtkOYCQujcMae8/70bnLKT0Zs8dJCPjtHfuCjf1SrypqlesLxArwdS3m08AxO2r/zNHrfvV0XUGdcK8CausCoBvq/Rhlkb1KJCbELFBp6Myx3dH0boE1+xoIBUn4+d758NvexhB2qOaV98EN7+MdoyIWbtjMEgKQL8jE3vYvzlVhYpDhAfPXmEk/52MVPbft3DqP8nDwmIMlpKgG6s/rWJ6qmCocYoNiTf1F+aIUFdEeUDqUthpIdyeJOZxMQqmZFVPzYZjItwxDUlzxJSKKgISlSsulwObUkrkLscc+wtG/naJbl3USQJjfG6YmYbdzrolrIENuqo/JPcp9Tl0HuyQcmzEF7dEkOhi+VcONhosmcbycz3ldCgutZAUHdvGCIaiHwIKAp/+3CYB7v2tbECxdo+rUr1KEmiSRYw1OegvULa6haBVeciVnyd5rl4TxH8f8=',1,1800172800.0);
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
