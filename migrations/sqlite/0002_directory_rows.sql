-- Owners, rules, clients and keys become rows of `registry`. `store::format::upgrade` moves them.
--
-- Format 1's release checks the format only when it starts. With this column renamed, one that is still running can
-- write nothing.

ALTER TABLE marks RENAME COLUMN due_at TO cleanup_at;
ALTER TABLE reservations RENAME COLUMN due_at TO cleanup_at;
ALTER TABLE grants RENAME COLUMN due_at TO cleanup_at;
ALTER TABLE registry RENAME COLUMN due_at TO cleanup_at;
