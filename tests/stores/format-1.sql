PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1953854062;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE changes (
    session INTEGER, path TEXT, turn TEXT NOT NULL, after_digest TEXT NOT NULL, withheld INTEGER NOT NULL,
    before BLOB,  -- zlib
    PRIMARY KEY (session, path)
);
INSERT INTO "changes" VALUES(3,'/recorded/workspace/notes.txt','turn_37deaf0585d7eb75','7b9a72466d3960eb2aacccfc848939453490db0678bd4725def3f789b891c919',0,X'78014B4A4DCB2F4AE502000AF7027E');
INSERT INTO "changes" VALUES(3,'/recorded/workspace/new.txt','turn_37deaf0585d7eb75','11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437',0,NULL);
CREATE TABLE events (position INTEGER PRIMARY KEY, turn TEXT, cuts BLOB, body BLOB NOT NULL);
INSERT INTO "events" VALUES(4294967297,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"An early question."}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967298,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967299,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"text","text":"An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. "}' AS BLOB));
INSERT INTO "events" VALUES(4294967300,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(4294967301,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967302,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":10,"output":1,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(4294967303,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"Load the rows."}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967304,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967305,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"thought","text":"Two calls."}' AS BLOB));
INSERT INTO "events" VALUES(4294967306,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"reply.ended","model":"mock/mock","calls":[{"id":"call_85488d80849549f1b3b7","name":"js","arguments":"{\"code\": \"var rows = [{id: 1, name: ''caf\\u00e9''}], index = new Map([[1, rows[0]]]); function double(n) { return 2 * n }\"}"},{"id":"call_3d7a941fd6934a0aaf19","name":"js","arguments":"{\"code\": \"rows.length\"}"}],"native":{"thought_field":"reasoning_content"}}' AS BLOB));
INSERT INTO "events" VALUES(4294967307,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967308,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.started","callId":"call_85488d80849549f1b3b7","code":"var rows = [{id: 1, name: ''café''}], index = new Map([[1, rows[0]]]); function double(n) { return 2 * n }"}' AS BLOB));
INSERT INTO "events" VALUES(4294967309,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.ended","callId":"call_85488d80849549f1b3b7","output":""}' AS BLOB));
INSERT INTO "events" VALUES(4294967310,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.started","callId":"call_3d7a941fd6934a0aaf19","code":"rows.length"}' AS BLOB));
INSERT INTO "events" VALUES(4294967311,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.ended","callId":"call_3d7a941fd6934a0aaf19","output":"1"}' AS BLOB));
INSERT INTO "events" VALUES(4294967312,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"text","text":"One row is loaded."}' AS BLOB));
INSERT INTO "events" VALUES(4294967313,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(4294967314,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967315,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":20,"output":2,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(4294967316,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"turn.queued","code":"double(4)"}' AS BLOB));
INSERT INTO "events" VALUES(4294967317,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967318,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"call.started","callId":"eval_turn_9f24e00fd44a5156","code":"double(4)"}' AS BLOB));
INSERT INTO "events" VALUES(4294967319,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"call.ended","callId":"eval_turn_9f24e00fd44a5156","output":"8"}' AS BLOB));
INSERT INTO "events" VALUES(4294967320,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"turn.ended","status":"completed"}' AS BLOB));
INSERT INTO "events" VALUES(4294967321,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"This one is cancelled."}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967322,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967323,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"text","text":"Half a rep"}' AS BLOB));
INSERT INTO "events" VALUES(4294967324,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"turn.ended","status":"cancelled"}' AS BLOB));
INSERT INTO "events" VALUES(4294967325,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"/compact"}],"command":"compact"}' AS BLOB));
INSERT INTO "events" VALUES(4294967326,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967327,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000,"side":true}' AS BLOB));
INSERT INTO "events" VALUES(4294967328,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"compacted","summary":"The first summary.\n\nThese sandbox variables still exist: double, rows, index.","kept":8}' AS BLOB));
INSERT INTO "events" VALUES(4294967329,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"notice","text":"Compacted the conversation."}' AS BLOB));
INSERT INTO "events" VALUES(4294967330,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"turn.ended","status":"completed","usage":{"input":10,"output":1,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(4294967331,'turn_cd7e5f568e5a21e6',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"A later question."}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967332,'turn_cd7e5f568e5a21e6',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967333,'turn_cd7e5f568e5a21e6',NULL,CAST('{"type":"text","text":"A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. A later answer. "}' AS BLOB));
INSERT INTO "events" VALUES(4294967334,'turn_cd7e5f568e5a21e6',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(4294967335,'turn_cd7e5f568e5a21e6',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967336,'turn_cd7e5f568e5a21e6',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":10,"output":1,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(4294967337,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"Count the rows."}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967338,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(4294967339,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"text","text":"Counting."}' AS BLOB));
INSERT INTO "events" VALUES(4294967340,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"turn.steered","prompt":[{"type":"text","text":"Then add one."}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967341,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"reply.ended","model":"mock/mock","calls":[{"id":"call_03ca48026afc42679bef","name":"js","arguments":"{\"code\": \"rows.length\"}"}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967342,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967343,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"call.started","callId":"call_03ca48026afc42679bef","code":"rows.length"}' AS BLOB));
INSERT INTO "events" VALUES(4294967344,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"call.ended","callId":"call_03ca48026afc42679bef","output":"1"}' AS BLOB));
INSERT INTO "events" VALUES(4294967345,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"steering.taken"}' AS BLOB));
INSERT INTO "events" VALUES(4294967346,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"reply.ended","model":"mock/mock","calls":[{"id":"call_b608af4a4ca645b7a84b","name":"js","arguments":"{\"code\": \"rows.push({id: 2})\"}"}]}' AS BLOB));
INSERT INTO "events" VALUES(4294967347,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"usage","tokens":{"input":120000,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967348,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"call.started","callId":"call_b608af4a4ca645b7a84b","code":"rows.push({id: 2})"}' AS BLOB));
INSERT INTO "events" VALUES(4294967349,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"call.ended","callId":"call_b608af4a4ca645b7a84b","output":"2"}' AS BLOB));
INSERT INTO "events" VALUES(4294967350,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000,"side":true}' AS BLOB));
INSERT INTO "events" VALUES(4294967351,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"compacted","summary":"The second summary.\n\nThese sandbox variables still exist: double, rows, index.","kept":6}' AS BLOB));
INSERT INTO "events" VALUES(4294967352,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"text","text":"Added."}' AS BLOB));
INSERT INTO "events" VALUES(4294967353,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(4294967354,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(4294967355,'turn_33a193bf7dd0a16a',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":120030,"output":4,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(8589934593,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"An early question."}]}' AS BLOB));
INSERT INTO "events" VALUES(8589934594,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(8589934595,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"text","text":"An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. An early answer. "}' AS BLOB));
INSERT INTO "events" VALUES(8589934596,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(8589934597,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(8589934598,'turn_ca871c85e5f7e423',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":10,"output":1,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(8589934599,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"Load the rows."}]}' AS BLOB));
INSERT INTO "events" VALUES(8589934600,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(8589934601,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"thought","text":"Two calls."}' AS BLOB));
INSERT INTO "events" VALUES(8589934602,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"reply.ended","model":"mock/mock","calls":[{"id":"call_85488d80849549f1b3b7","name":"js","arguments":"{\"code\": \"var rows = [{id: 1, name: ''caf\\u00e9''}], index = new Map([[1, rows[0]]]); function double(n) { return 2 * n }\"}"},{"id":"call_3d7a941fd6934a0aaf19","name":"js","arguments":"{\"code\": \"rows.length\"}"}],"native":{"thought_field":"reasoning_content"}}' AS BLOB));
INSERT INTO "events" VALUES(8589934603,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(8589934604,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.started","callId":"call_85488d80849549f1b3b7","code":"var rows = [{id: 1, name: ''café''}], index = new Map([[1, rows[0]]]); function double(n) { return 2 * n }"}' AS BLOB));
INSERT INTO "events" VALUES(8589934605,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.ended","callId":"call_85488d80849549f1b3b7","output":""}' AS BLOB));
INSERT INTO "events" VALUES(8589934606,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.started","callId":"call_3d7a941fd6934a0aaf19","code":"rows.length"}' AS BLOB));
INSERT INTO "events" VALUES(8589934607,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"call.ended","callId":"call_3d7a941fd6934a0aaf19","output":"1"}' AS BLOB));
INSERT INTO "events" VALUES(8589934608,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"text","text":"One row is loaded."}' AS BLOB));
INSERT INTO "events" VALUES(8589934609,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(8589934610,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(8589934611,'turn_4a5dfb98448885b7',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":20,"output":2,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(8589934612,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"turn.queued","code":"double(4)"}' AS BLOB));
INSERT INTO "events" VALUES(8589934613,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(8589934614,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"call.started","callId":"eval_turn_9f24e00fd44a5156","code":"double(4)"}' AS BLOB));
INSERT INTO "events" VALUES(8589934615,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"call.ended","callId":"eval_turn_9f24e00fd44a5156","output":"8"}' AS BLOB));
INSERT INTO "events" VALUES(8589934616,'turn_9f24e00fd44a5156',NULL,CAST('{"type":"turn.ended","status":"completed"}' AS BLOB));
INSERT INTO "events" VALUES(8589934617,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"This one is cancelled."}]}' AS BLOB));
INSERT INTO "events" VALUES(8589934618,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(8589934619,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"text","text":"Half a rep"}' AS BLOB));
INSERT INTO "events" VALUES(8589934620,'turn_4fec42dfe741a35f',NULL,CAST('{"type":"turn.ended","status":"cancelled"}' AS BLOB));
INSERT INTO "events" VALUES(8589934621,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"/compact"}],"command":"compact"}' AS BLOB));
INSERT INTO "events" VALUES(8589934622,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(8589934623,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000,"side":true}' AS BLOB));
INSERT INTO "events" VALUES(8589934624,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"compacted","summary":"The first summary.\n\nThese sandbox variables still exist: double, rows, index.","kept":8}' AS BLOB));
INSERT INTO "events" VALUES(8589934625,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"notice","text":"Compacted the conversation."}' AS BLOB));
INSERT INTO "events" VALUES(8589934626,'turn_fb5ce63ef9f0341d',NULL,CAST('{"type":"turn.ended","status":"completed","usage":{"input":10,"output":1,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(12884901889,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"Change the notes."}],"mode":"auto"}' AS BLOB));
INSERT INTO "events" VALUES(12884901890,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"turn.started","mode":"auto"}' AS BLOB));
INSERT INTO "events" VALUES(12884901891,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"reply.ended","model":"mock/mock","calls":[{"id":"call_10504d96af6842429cdc","name":"js","arguments":"{\"code\": \"await edit(''notes.txt'', ''before'', ''after''); await write(''new.txt'', ''new'')\"}"}]}' AS BLOB));
INSERT INTO "events" VALUES(12884901892,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(12884901893,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"call.started","callId":"call_10504d96af6842429cdc","code":"await edit(''notes.txt'', ''before'', ''after''); await write(''new.txt'', ''new'')"}' AS BLOB));
INSERT INTO "events" VALUES(12884901894,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"action.started","action":{"id":"act_205abfc133024d38","kind":"edit","title":"edit notes.txt","path":"/recorded/workspace/notes.txt","diff":{"newText":"after\n","oldText":"before\n"}}}' AS BLOB));
INSERT INTO "events" VALUES(12884901895,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"action.ended","actionId":"act_205abfc133024d38"}' AS BLOB));
INSERT INTO "events" VALUES(12884901896,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"action.started","action":{"id":"act_0d64fe7d17a383f6","kind":"edit","title":"write new.txt","path":"/recorded/workspace/new.txt","diff":{"newText":"new"}}}' AS BLOB));
INSERT INTO "events" VALUES(12884901897,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"action.ended","actionId":"act_0d64fe7d17a383f6"}' AS BLOB));
INSERT INTO "events" VALUES(12884901898,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"call.ended","callId":"call_10504d96af6842429cdc","output":""}' AS BLOB));
INSERT INTO "events" VALUES(12884901899,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"text","text":"Changed."}' AS BLOB));
INSERT INTO "events" VALUES(12884901900,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"reply.ended","model":"mock/mock"}' AS BLOB));
INSERT INTO "events" VALUES(12884901901,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(12884901902,'turn_37deaf0585d7eb75',NULL,CAST('{"type":"turn.ended","status":"completed","stopReason":"end_turn","usage":{"input":20,"output":2,"cached":0}}' AS BLOB));
INSERT INTO "events" VALUES(17179869185,'turn_909f965e02a12350',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"This one is parked."}],"key":"parked"}' AS BLOB));
INSERT INTO "events" VALUES(17179869186,'turn_909f965e02a12350',NULL,CAST('{"type":"turn.started","mode":"ask"}' AS BLOB));
INSERT INTO "events" VALUES(17179869187,'turn_909f965e02a12350',NULL,CAST('{"type":"reply.ended","model":"mock/mock","calls":[{"id":"call_0baf58b00c6742dc84ad","name":"js","arguments":"{\"code\": \"var begun = 1; await ask(''Go on?'')\"}"}]}' AS BLOB));
INSERT INTO "events" VALUES(17179869188,'turn_909f965e02a12350',NULL,CAST('{"type":"usage","tokens":{"input":10,"output":1,"cached":0},"model":"mock/mock","contextWindow":128000}' AS BLOB));
INSERT INTO "events" VALUES(17179869189,'turn_909f965e02a12350',NULL,CAST('{"type":"call.started","callId":"call_0baf58b00c6742dc84ad","code":"var begun = 1; await ask(''Go on?'')"}' AS BLOB));
INSERT INTO "events" VALUES(17179869190,'turn_909f965e02a12350',NULL,CAST('{"type":"request.opened","requestId":"req_a51ecb7a68f98d46","question":"Go on?"}' AS BLOB));
INSERT INTO "events" VALUES(17179869191,'turn_403e60a301079710',NULL,CAST('{"type":"turn.queued","prompt":[{"type":"text","text":"This one is queued."}],"key":"queued"}' AS BLOB));
INSERT INTO "events" VALUES(17179869192,'turn_909f965e02a12350',NULL,CAST('{"type":"request.closed","requestId":"req_a51ecb7a68f98d46"}' AS BLOB));
INSERT INTO "events" VALUES(17179869193,'turn_909f965e02a12350',NULL,CAST('{"type":"call.ended","callId":"call_0baf58b00c6742dc84ad","output":"","error":{"kind":"interrupted","message":"The daemon restarted while this ran. Some of its effects may have happened: check before repeating them."}}' AS BLOB));
INSERT INTO "events" VALUES(17179869194,'turn_909f965e02a12350',NULL,CAST('{"type":"turn.parked"}' AS BLOB));
CREATE TABLE open_turns (session INTEGER, turn TEXT, seq INTEGER NOT NULL, PRIMARY KEY (session, turn)) WITHOUT ROWID;
INSERT INTO "open_turns" VALUES(4,'turn_403e60a301079710',7);
INSERT INTO "open_turns" VALUES(4,'turn_909f965e02a12350',1);
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    channel TEXT NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    name TEXT,
    external_id TEXT,
    parent INTEGER,
    title TEXT,
    mode TEXT,
    model TEXT,
    grants TEXT NOT NULL,  -- JSON: the rules added by allow_always
    unsaved_cells INTEGER NOT NULL  -- a cell has run since the snapshot
);
INSERT INTO "sessions" VALUES(1,'beb9637e-0648-fada-e8f6-3b5285031843','/recorded/workspace','socket',1.79917224754011845591e+09,1.79917224778830027584e+09,'compacted',NULL,NULL,'An early question.',NULL,NULL,'[]',0);
INSERT INTO "sessions" VALUES(2,'30e4c4d4-83ef-0975-a1b4-8225002bab98','/recorded/workspace','fork',1.79917224778192520141e+09,1.79917224778192520141e+09,'fork',NULL,NULL,'An early question.',NULL,NULL,'[]',0);
INSERT INTO "sessions" VALUES(3,'bad71ce1-5ba8-5db0-0ada-501b3ce47c55','/recorded/workspace','socket',1.79917224780274081228e+09,1.79917224780509233481e+09,'edited',NULL,NULL,'Change the notes.',NULL,NULL,'[]',0);
INSERT INTO "sessions" VALUES(4,'42b594fa-ed83-0a6c-8173-32fb92d04071','/recorded/workspace','socket',1.79917224782390451436e+09,1.79917224783548808093e+09,'busy',NULL,NULL,'This one is parked.',NULL,NULL,'[]',0);
CREATE TABLE snapshots (session INTEGER PRIMARY KEY, body BLOB NOT NULL);
INSERT INTO "snapshots" VALUES(1,X'78015D50CB4EC4300CFC95C8274016A2E5A9DEB870437C40D4439AA66C5049AA34DD6555E583F80E7E8CE94B0B9B43648FED99B147DA9BD05BEFA8C8987646755448492F83D371425952B3C6A2F643D59A0B772946114C1C8213B9B8124E24E246B5BD59FE92655E720C836130B5C6BDC71D3169E20C2572EAD32C292D8434A15DF0D1C76337950E50CD4A3CE06FD587D1110092DB13ABF6AE87828E3E4C03E09637EB4435D836DAD9F9B6C5F5897D26FDD3B2F09F373C87A08EE094F7907D989C8C64EBF944B3FD82B46A7EBE29AD789E60F515B78371C610A69E36B3E78A68FB275732ED55B00AA7EDA918B7A314588829F803407987D0BADA7C217E2C1353EBFB88E6947E0110B4938D');
INSERT INTO "snapshots" VALUES(2,X'78015D504B4EC4300CBD4AE415200BD1E12775C7861DE2005116699A321985A4CA6786519503710E2E86D34E35305944F6F3F3F3B327D8EB108D77D036085B2D47683987D7EC54AA2872184E31EB7DEEACBE72D76C6241A71C1CDBB01BE658011CA48D7AF905F28DC014B24652B2DA7DA42D2028C0864AE0E4A75E525804A1A263F0C9A7E3584B079ADA087A84BF773BAD120194DC9F5595779126A8E4436D206D7E77EAE8B2B1C9CCCED72D6ECFEAB3E81FCAA27F497809411E49933F561713987E3ECF6CBD0525879F6F28E4EE8DCE455EB1F2903FAFFE2E8710EDDF0481B097C148BA6684765AEFD0D20E08C11F08E40F141AD7EB2F8A9F4441B03E262297F20BEF778FD0');
INSERT INTO "snapshots" VALUES(3,X'7801AB562A4B2D2ACECCCF53B232D451CA484D2C50B28A8ED5512A4B2CCA4C4CCA492D56B2AAAED551CAC92F2E01B16A018A90106D');
INSERT INTO "snapshots" VALUES(4,X'7801AB562A4B2D2ACECCCF53B232D451CA484D2C50B28A8ED5512A4B2CCA4C4CCA492D56B2AA564A4A4D2F0529A8D551CAC92F2E010AD5D6020026A1132D');
CREATE TABLE turn_keys (session INTEGER, key TEXT, turn TEXT NOT NULL, PRIMARY KEY (session, key)) WITHOUT ROWID;
INSERT INTO "turn_keys" VALUES(4,'parked','turn_909f965e02a12350');
INSERT INTO "turn_keys" VALUES(4,'queued','turn_403e60a301079710');
CREATE UNIQUE INDEX sessions_by_name ON sessions (workspace, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX sessions_by_external_id ON sessions (workspace, channel, external_id)
    WHERE external_id IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_use ON sessions (updated_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',4);
COMMIT;
PRAGMA journal_mode = WAL;
