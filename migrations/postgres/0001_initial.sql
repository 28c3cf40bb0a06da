-- A record is a JSON `doc`, with the columns that lists and housekeeping need. `stamp` is a random number that
-- changes with every write, so a reader can tell whether its parsed copy is current. Times are in milliseconds.

CREATE TABLE grants (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    owner TEXT COLLATE "C",
    parent TEXT COLLATE "C",
    state TEXT COLLATE "C",
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX grants_by_owner ON grants (owner, id);
CREATE INDEX roots_by_state ON grants (owner, state, id) WHERE parent IS NULL;
CREATE INDEX descendants_by_state ON grants (owner, state, id) WHERE parent IS NOT NULL;
CREATE INDEX grants_by_parent ON grants (parent, id) WHERE parent IS NOT NULL;
CREATE INDEX grants_waiting ON grants (owner, state) WHERE state = 'pending' AND owner IS NOT NULL;
CREATE INDEX grants_due ON grants (due_at);

-- A call rewrites a row for each level of its tree. With room on the same page, that leaves the index alone.
CREATE TABLE tallies (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    doc TEXT NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE reservations (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    owner TEXT COLLATE "C",
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX reservations_by_owner ON reservations (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX reservations_due ON reservations (due_at);

CREATE TABLE marks (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX marks_due ON marks (due_at);

CREATE TABLE registry (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    stamp BIGINT NOT NULL,
    owner TEXT COLLATE "C",
    due_at BIGINT,
    doc TEXT NOT NULL
);
CREATE INDEX registry_by_owner ON registry (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX registry_due ON registry (due_at);

CREATE TABLE audit (
    root TEXT COLLATE "C" NOT NULL,
    seq BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (root, seq)
);
