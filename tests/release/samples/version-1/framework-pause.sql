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
INSERT INTO "toolveto_entries" VALUES('','shared/inbox','request 6cd61214747b466f','["request 6cd61214747b466f", {"version": 1, "id": "6cd61214747b466f", "sort": "call", "session": "s3", "agent": "clerk", "user": null, "cwd": null, "tool": "deploy", "args": {"to": "staging"}, "asks": [{"rule": "deploys", "reason": "Rule deploys asks about this call: not to equals \"laptop\"; to = staging", "source": "/srv/shop/policy.toml:16", "matched": "not to equals \"laptop\"; to = staging", "approvers": []}], "priority": 0, "created": 1800000000.0, "expires": 1800000300.0, "status": "pending", "answered_by": null, "answered_at": null, "comment": "", "always": false, "used": false, "fingerprint": "f58f7c2f79fd95dc7ba8fc826bed88e70de77d2b1461c764b162526cc03d3107"}]',0,1802592300.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/open','6cd61214747b466f','["6cd61214747b466f", true]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/history','0001800000000.000000 6cd61214747b466f','["0001800000000.000000 6cd61214747b466f", true]',0,1802592300.0);
INSERT INTO "toolveto_entries" VALUES('s3','shared/inbox','call be521041e7b47c75767997f93f1b8c0aa9ac6b9c204e3ef215c49b29d67c1b26','["call be521041e7b47c75767997f93f1b8c0aa9ac6b9c204e3ef215c49b29d67c1b26", "6cd61214747b466f"]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('s3','shared/framework-pauses','1b38e3362c6c6f9ca3a9e4781fe95750f3b49aa5c7a06beeb84c7cddd0cf3d94','jcoPXXiZbyvIjAMkm+7uhqJlV6oJozgDoQtTZWh95WlgU3QMgVIE4DrAAoseonXBQ+tsKcLeazZculYi59Ze46Ft6jSxnAD/96QW+1fuEFz2ZNkgYeyiFiH+02EbFX5gxm6zvdU4+oyQ0SrzOnIUqb5lx4goexHIXSOUJFhHlqQ3jLTudnplXn/68Mw2txBuCGZhbglm6ryWu1tZK1vP2+RYWyyOuovxe/kWB4e7HV0Ae/L2lkQ6q9D11T+CVnE4U5tCSj0p66NvPLOqv6+9I51bNWJ/bc63nCBcMu7NkcpeKHMRhQZ3E/6mewOF+Wjcw3F9hI4izOaSJdTdS6ezeU44zUR3dU9Y8mpbVhRPG4jzzXTECY2NLyJbW9ZNLmF0eZd3bRotRcWj0KzujUSCvHDFkKzxMI9O71/0acca0YESosUHdqCFxm5n8g4adXQ773WaXjcvH7yak4ESVekhdJyhm7dDWQoCTEOLiVXYAqerQ/y7PCeA/Fi77f07U1mP8GrsGIvlGvUdeHaZo/taHug82YUFmI9RCqjBr62FQSxhxsjk0vkxs9IZHzscE6SRhk/nUGk+h9fTlODpPSGc8edXAmh00d9cNfswgVE9EUufaGP4R9qIqxcX6p9tWEiVYGAGwUH2t1423RroZBzyLli2Hmc/R4aP1CeSsH6dRM7tKAzIYQDf0y/aTX9UaW+9Q4Uh',1,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('','root/requests/sessions','6cd61214747b466f','["6cd61214747b466f", "s3"]',0,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('s3','root/requests','6cd61214747b466f','DhzgtvfYdZcIXYyPOURFC6ATWBM4LQp4z3B3bNtM9l1ljjg9FHhPg+Ruv5FfE/wWoRM5ITd78pX9JqTbFXGhQkos032xBfN1PZArcZKdAqJNCMBMMerm6AfXhjVr+7Tu9yieXwHzGEc3fSxD1y+HONW19H6Gj6j+NETNV4Xumdh6ZlXDRptL4WXDx/dlNmEuwLgj4XxQhaVNWWKfW8aMivtFdOnflqc5J2A4w27DKGEbLupkRj1gnXRgGbabTsJTgoKl84wsWw6WSsJCBj0DLOjdoUqOpLBOA5b7UMryiS4ePbojIezL0aOQgTHoEh6rjCDKuyeXUuucRaeUUPrdkFgyFWqCG0wC5VgQIOuqwTjAf4NiE4VSSQGvy11aSXF/QHmpKk5iBaMJZKaVIad/x15whE3Ctf4uGc5b6ANQN3inMZ9Yn0iaxt9HhaOJ3BZNoKQRBA==',1,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('s3','shared/framework-pauses','ffadcf1299d966e5703c52e910e8f32fee8f6bba8353f4b41f852167f9540e49','oLLIWiufSAQGGxv6oAN67QBSp4mUJHoIZ55UefNKIEoIY5CdZYyh+Z9QHmV/+mRvFrsFIRrHgDKke9Lg/1mraUejj3tIC1WQAMXnIBUp/VLDeTGCoxujKA+zSAOsIgaBC7X+glHuFRuneBmsAZtRLkcp0fvY6WPv1eH0LEjmO8jNMJoiu3fWskKJkfY0yGve+WK6a5tYwiUfIsuoxXXkPD41yzzhIw2fEzIxVT/XTbWe/IxOxJiDnFW2uEhkqQkwr2Ss+SkFAyhzxWXzQ79eDf3ZMYqRtH+KHH12vxh671PXlF+agilogIowkWNYctwdGkJDtQ27G0p3vPCsgCEhhWjsCnR8QFlLQm/0d9ttGXjiNuQlcvIRsFji/WEqOXPNI6BDC4ZvqHBAIds4uumeL4Nw4dQKpt1/pteBV5i6E9gQbiMZDD48VumbLgXjN7OaEUNcCgjuP7wjVvzoKVoNC8FJyZ+s1H0ZPhL2zkWoMklxHKDZ6H3/XszxCmS4RZ19Of3j/OXn61XgAB4crzbtuquUmtqNE96ORZkDN0qtGu47D5TDYcbXcR+czPWHkeB7nBqIX8OH3tWc118oyIIlTF3p1w/HU44EE7oBn/TniBwgwVoyBICTjg+zMDVGUsR8gLylHOjb84fwpzBO7WNv20qzLRXozNrsvHGJvZ0jL0W18jM=',1,1800172800.0);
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
