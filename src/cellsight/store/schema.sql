-- Event times are microseconds since 1970 in UTC. `stored_at` is seconds since 1970 on this
-- machine's clock: retention counts from it, so that an old capture can be studied.

CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    subscriber TEXT,
    imsi TEXT,
    behaviour TEXT NOT NULL,
    severity TEXT NOT NULL,
    score REAL,
    first_seen INTEGER NOT NULL,
    detected_at INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    summary TEXT NOT NULL,
    evidence TEXT NOT NULL,
    event TEXT NOT NULL, -- the last thing that happened to it: opened, updated or closed
    revision INTEGER NOT NULL,
    stored_at REAL NOT NULL
);
-- The later columns let a search pass over a row without reading it.
CREATE INDEX incidents_by_time
    ON incidents (detected_at, id, severity, event, first_seen, last_seen);
CREATE INDEX open_incidents ON incidents (behaviour) WHERE event != 'closed';
CREATE INDEX incidents_by_subscriber ON incidents (subscriber, detected_at);
CREATE INDEX incidents_by_kind ON incidents (kind, detected_at);
CREATE INDEX incidents_by_behaviour ON incidents (behaviour, detected_at);
CREATE INDEX incidents_by_end ON incidents (last_seen, first_seen, subscriber);
CREATE INDEX incidents_by_storm ON incidents (
    iif(json_valid(evidence), json_extract(evidence, '$.network_incident'), NULL), detected_at
);

-- Every opening, update and closing, in order. Each outlet keeps its own place in it.
CREATE TABLE alerts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    line TEXT NOT NULL,
    stored_at REAL NOT NULL
);

-- Procedures, in parts. A fresh part is Arrow `content`; later it moves to a Parquet `file`.
CREATE TABLE parts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    timeline TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    stored_at REAL NOT NULL,
    file TEXT,
    content BLOB
);

-- What each UE sent in each second, by the class of its verdicts. Idle records are left out.
CREATE TABLE timeline (
    second INTEGER NOT NULL, -- its start
    source TEXT NOT NULL,
    cell INTEGER NOT NULL, -- -1 where the source names none
    ue TEXT NOT NULL, -- empty where the source names none
    slice TEXT NOT NULL,
    records INTEGER NOT NULL,
    confidence REAL NOT NULL, -- the mean
    prbs INTEGER NOT NULL, -- on PDSCH and PUSCH, summed over slots
    bytes INTEGER NOT NULL, -- of transport blocks
    stored_at REAL NOT NULL,
    PRIMARY KEY (second, source, cell, ue, slice)
) WITHOUT ROWID;
CREATE INDEX timeline_by_source ON timeline (source, second);

CREATE TABLE sources (
    name TEXT PRIMARY KEY,
    state TEXT NOT NULL, -- flowing, silent or ended
    records INTEGER NOT NULL,
    latest INTEGER, -- the event time of its newest record
    losses TEXT NOT NULL, -- JSON: what could not be read, counted by cause
    stored_at REAL NOT NULL
);

CREATE TABLE dead_letters (
    source TEXT NOT NULL,
    place TEXT NOT NULL,
    reason TEXT NOT NULL,
    content BLOB,
    stored_at REAL NOT NULL,
    UNIQUE (source, place, reason)
);

-- The latest decision about each thing: see decisions.py. Times are in microseconds.
CREATE TABLE decisions (
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    value TEXT NOT NULL,
    incident TEXT,
    reason TEXT NOT NULL,
    actor TEXT NOT NULL,
    made_at INTEGER NOT NULL,
    ends_at INTEGER NOT NULL,
    is_shared INTEGER NOT NULL, -- whether a cluster's topic has it
    PRIMARY KEY (kind, subject)
) WITHOUT ROWID;
CREATE INDEX decisions_by_end ON decisions (kind, ends_at);
CREATE INDEX unshared_decisions ON decisions (kind) WHERE NOT is_shared;

CREATE TABLE audit (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    time INTEGER NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    incident TEXT,
    actor TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX audit_by_subject ON audit (subject);

-- Where each reader and outlet has got to.
CREATE TABLE bookmarks (
    name TEXT PRIMARY KEY,
    position TEXT NOT NULL, -- JSON
    state BLOB
);
