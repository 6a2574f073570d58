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
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/closed-days','20833','["20833", true]',0,1802649600.0);
INSERT INTO "toolveto_entries" VALUES('s1','shared/inbox','call f7b37b679bc04d65bdc4d1c5436d3188aaed43b65b58e631de13465870461f91','["call f7b37b679bc04d65bdc4d1c5436d3188aaed43b65b58e631de13465870461f91", "e508cf912f8ef3de"]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('','root/requests/sessions','e508cf912f8ef3de','["e508cf912f8ef3de", "s1"]',0,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('s1','root/requests','e508cf912f8ef3de','Dr4S1hL8M8oUV5xYTAOrxk54Ams97pABLLM53jh/863Py52tJ4erL90ia5EnPm4fEjRdGS8wxR8HUIVHzGJFWXvPg9AYCE6Rp9pMoNDguFubU4sV9Fx2ZA6NP64odc5WI7PTmL4Opa81mNudeL3CtNrXgdNQ5ui4E0ZK+qp022msEMcB2waT1zYLzRavqWG/UyeBtbZdXGz4hsF9kKjXiT4KRYQQLZI7UyBfnWX2QxKdT/teDvIvRENWcUzNa9stNaUtA8gmiTMzFmtKW5mZ+G+nKRP4wFpNygoOFNbHl4fMaTs3J6pNvZEpgsWfaaa4wTVtccPfnM24aThjTD9A1HRZjEsEhcagKW11stH80euXvbz7a7z4EObtPCLqC4pRtkSwb04IddQZwVPKyQZwa8qvVl6/BErxIXY=',1,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/open','d691ab22ee5a083b','["d691ab22ee5a083b", true]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/closed 20833','0001800000300.000000-d691ab22ee5a083b','["0001800000300.000000-d691ab22ee5a083b", true]',0,1802592300.0);
INSERT INTO "toolveto_entries" VALUES('s1','shared/inbox','call a7d0082e93668e3bc3e3d7a8ee2a417b7efb77df7296f0d69d15864ffa9fa549','["call a7d0082e93668e3bc3e3d7a8ee2a417b7efb77df7296f0d69d15864ffa9fa549", "d691ab22ee5a083b"]',0,1800000300.0);
INSERT INTO "toolveto_entries" VALUES('','root/requests/sessions','d691ab22ee5a083b','["d691ab22ee5a083b", "s1"]',0,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('s1','root/requests','d691ab22ee5a083b','T17PuansNctFHIx1syNU2Lo0mAYxXCun8qnnQHrQ2k/v0r8zt5oLHNI07gyVo8yrRz2iOqYzptqNJ6fM60rcFytrLhEl6czZoixPt/ZwGepKwCu8Cup3+CanLnKT8Ogb20wa6KJW9H6kYeXIAZTLOCcr2NCbY0/1tlyBNdfyUR9uL+OHmjdf019daa4YhF1H+uK0xcNQ6DNGucVmBX39Ukh5cR+kNb5E11Wh14J9gObJCdeBNDG9Y1Gvk+HrnMkvbkw7dFw6iK4igFyu6H3ZPyGJgt5m3iWT4Plvi4dLcRcX7LfIArISmnvb9lQKiEYHCLVy6sELK/ars+ckbDp0zr2fjZsjccAQpfN8P0NPupiM0fLifu3sisf6LAEQMcy8O+wcCMf+Eks6gl4dYOwzETxENojSAIvYL7Q=',1,1800172800.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/just-closed','e508cf912f8ef3de','["e508cf912f8ef3de", true]',0,1800000030.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/closed 20833','0001800000000.000000-e508cf912f8ef3de','["0001800000000.000000-e508cf912f8ef3de", true]',0,1802592000.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox/unlogged','e508cf912f8ef3de','["e508cf912f8ef3de", true]',0,1802592000.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox','request e508cf912f8ef3de','["request e508cf912f8ef3de", {"version": 3, "id": "e508cf912f8ef3de", "sort": "call", "session": "s1", "agent": null, "user": null, "cwd": null, "tool": "refund", "args": {"amount": 1}, "asks": [{"rule": "two", "reason": "Rule two asks about this call.", "source": "<dict>", "matched": "", "approvers": [], "message": "Rule two asks about this call.", "unreadable": false, "approvals_needed": 2}], "priority": 0, "created": 1800000000.0, "expires": 1800000300.0, "status": "approved", "approvals": [{"by": "kim", "at": 1800000000.0, "comment": "", "always": true, "aliases": []}, {"by": "lee", "at": 1800000000.0, "comment": "", "always": true, "aliases": []}], "closed_at": 1800000000.0, "answered_by": "lee", "answered_at": 1800000000.0, "comment": "", "always": true, "used": true, "used_at": 1800000000.0, "is_void": false, "standing_uses": 0, "last_used_at": null, "revoked_by": "pat", "revoked_at": 1800000000.0, "waiters": [], "is_paused": true, "fingerprint": "85b48bdfa543ef3876c4274f46733c60d00cecf1e69ff0b47e7b44e13bae16ff", "origin": null}]',0,1802592300.0);
INSERT INTO "toolveto_entries" VALUES('','shared/inbox','request d691ab22ee5a083b','["request d691ab22ee5a083b", {"version": 3, "id": "d691ab22ee5a083b", "sort": "call", "session": "s1", "agent": null, "user": null, "cwd": null, "tool": "refund", "args": {"amount": 2}, "asks": [{"rule": "two", "reason": "Rule two asks about this call.", "source": "<dict>", "matched": "", "approvers": [], "message": "Rule two asks about this call.", "unreadable": false, "approvals_needed": 2}], "priority": 0, "created": 1800000000.0, "expires": 1800000300.0, "status": "pending", "approvals": [{"by": "kim", "at": 1800000000.0, "comment": "Fine.", "always": false, "aliases": ["kim@example.org"]}], "closed_at": null, "answered_by": null, "answered_at": null, "comment": "", "always": false, "used": false, "used_at": null, "is_void": false, "standing_uses": 0, "last_used_at": null, "revoked_by": null, "revoked_at": null, "waiters": [], "is_paused": true, "fingerprint": "59805f4a25c35cbabe91af9da938d27b7b53060a8fbe48ba0b5dab829e684847", "origin": null}]',0,1802592300.0);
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
