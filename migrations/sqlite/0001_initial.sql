-- A record is a JSON `doc`, with the columns that lists and housekeeping need. `stamp` is a random number that
-- changes with every write, so a reader can tell whether its parsed copy is current. Times are in milliseconds.

CREATE TABLE grants (
    id TEXT NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    owner TEXT,
    parent TEXT,
    state TEXT,
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX grants_by_owner ON grants (owner, id);
CREATE INDEX roots_by_state ON grants (owner, state, id) WHERE parent IS NULL;
CREATE INDEX descendants_by_state ON grants (owner, state, id) WHERE parent IS NOT NULL;
CREATE INDEX grants_by_parent ON grants (parent, id) WHERE parent IS NOT NULL;
CREATE INDEX grants_waiting ON grants (owner, state) WHERE state = 'pending' AND owner IS NOT NULL;
CREATE INDEX grants_due ON grants (due_at);

CREATE TABLE tallies (
    id TEXT NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    doc TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE reservations (
    id TEXT NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    owner TEXT,
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX reservations_by_owner ON reservations (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX reservations_due ON reservations (due_at);

CREATE TABLE marks (
    id TEXT NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX marks_due ON marks (due_at);

CREATE TABLE registry (
    id TEXT NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    owner TEXT,
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX registry_by_owner ON registry (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX registry_due ON registry (due_at);

CREATE TABLE audit (
    root TEXT NOT NULL,
    seq BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (root, seq)
);
