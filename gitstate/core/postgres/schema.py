"""The tables. `{s}` stands for their schema."""

FORMAT = 1

NAME_INDEX_BYTES = 200

# One transaction, so of several processes that make the tables at once, one makes them all.
CREATE = f"""
DO $$ BEGIN
    IF to_regnamespace('{{s}}') IS NULL THEN CREATE SCHEMA {{s}}; END IF;
END $$;

CREATE TABLE {{s}}.store (format int NOT NULL, removals bigint NOT NULL);
INSERT INTO {{s}}.store VALUES ({FORMAT}, 0);

CREATE TABLE {{s}}.agents (
    key bytea PRIMARY KEY,
    name bytea NOT NULL,
    number bigint NOT NULL DEFAULT 0,
    token bigint NOT NULL DEFAULT 0,
    side_token bigint NOT NULL DEFAULT 0,
    unpacked bigint NOT NULL DEFAULT 0,
    stamp bigint NOT NULL DEFAULT 0,
    holder text,
    held_until timestamptz,
    lapsed bigint[],
    status text,
    written bigint,
    checkpoint_id bytea
) WITH (fillfactor = 50);
CREATE INDEX ON {{s}}.agents (substr(name, 1, {NAME_INDEX_BYTES}));
CREATE INDEX ON {{s}}.agents (written);
CREATE INDEX ON {{s}}.agents (status, written) WHERE status <> 'ok';
CREATE INDEX ON {{s}}.agents (checkpoint_id) WHERE checkpoint_id IS NOT NULL;

CREATE TABLE {{s}}.updates (
    agent bytea REFERENCES {{s}}.agents ON DELETE CASCADE,
    number bigint,
    tokens bigint[] NOT NULL,
    is_packed boolean NOT NULL,
    packs text[] NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (agent, number)
);
CREATE TABLE {{s}}.packs (
    agent bytea REFERENCES {{s}}.agents ON DELETE CASCADE,
    stem text,
    number int,
    block bytea NOT NULL,
    PRIMARY KEY (agent, stem, number)
);
ALTER TABLE {{s}}.updates ALTER record SET STORAGE EXTERNAL;
ALTER TABLE {{s}}.packs ALTER block SET STORAGE EXTERNAL;

CREATE TABLE {{s}}.side_files (
    agent bytea REFERENCES {{s}}.agents ON DELETE CASCADE,
    file text,
    start bigint,
    written bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (agent, file, start)
);
CREATE TABLE {{s}}.terms (
    agent bytea REFERENCES {{s}}.agents ON DELETE CASCADE,
    slot bigint,
    term bigint NOT NULL,
    PRIMARY KEY (agent, slot)
);
CREATE INDEX ON {{s}}.terms (term);
CREATE TABLE {{s}}.callers (
    agent bytea REFERENCES {{s}}.agents ON DELETE CASCADE,
    id text,
    held_until timestamptz NOT NULL,
    PRIMARY KEY (agent, id)
);

CREATE TABLE {{s}}.removals (bucket bytea PRIMARY KEY, number bigint NOT NULL);
CREATE INDEX ON {{s}}.removals (number);
CREATE TABLE {{s}}.events (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    token bigint NOT NULL UNIQUE,
    line bytea NOT NULL
);
CREATE TABLE {{s}}.records (name text COLLATE "C" PRIMARY KEY, data bytea NOT NULL);
"""

BUCKET_BYTES = 2
"""`removals` has only the start of a key, so it is small and says nothing of who was deleted."""

# One row numbers them, so they commit in order. With the clock, it rises even after a restore.
NOTE_REMOVAL = f"""
counted AS (
    UPDATE {{s}}.store
    SET removals = greatest(removals + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint)
    FROM agent RETURNING key, removals
),
noted AS (
    INSERT INTO {{s}}.removals SELECT substr(key, 1, {BUCKET_BYTES}), removals FROM counted
    ON CONFLICT (bucket) DO UPDATE SET number = excluded.number
)"""

# In a statement's result, these say whether its commit waits for the disk and the standbys.
DURABLY = """set_config('synchronous_commit',
    replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
QUICKLY = "set_config('synchronous_commit', 'off', true)"
