"""The index file and its tables.

`texts` holds the trigrams of each case-folded blob, without positions or content. It can only
say which blobs may match; a query then reads those.
"""

import contextlib
import os
import sqlite3
import stat
from collections.abc import Iterator

from tine_protocol.errors import StorageError, TineError

FILE_NAME = "search-1.sqlite"
"""The number is the format's version."""
LIVE = "live:"
"""With a ref after it, the name of a run whose latest events are in no snapshot yet."""
SLOTS = ("inputs", "outputs", "error", "prompt")

_SCHEMA = """
PRAGMA page_size = 8192;
BEGIN;
CREATE TABLE cursor (epoch TEXT, sequence INTEGER);
CREATE TABLE seen (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE pending (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, name TEXT UNIQUE, status TEXT DEFAULT 'running',
    steps INTEGER DEFAULT 0, digest BLOB, cost REAL DEFAULT 0, billed REAL DEFAULT 0,
    latency REAL DEFAULT 0, tokens REAL DEFAULT 0, models TEXT DEFAULT '[]', created REAL,
    partial INTEGER DEFAULT 0, fault TEXT
);
CREATE INDEX cheapest ON runs (cost, name, status, models);
CREATE INDEX faulty ON runs (name) WHERE fault IS NOT NULL;
CREATE TABLE refs (name TEXT PRIMARY KEY, run INTEGER, value TEXT) WITHOUT ROWID;
CREATE INDEX refs_by_run ON refs (run);
CREATE TABLE blobs (id INTEGER PRIMARY KEY, key BLOB UNIQUE);
CREATE TABLE members (
    run INTEGER, step INTEGER, slot INTEGER, blob INTEGER, PRIMARY KEY (run, step, slot)
) WITHOUT ROWID;
CREATE INDEX members_by_blob ON members (blob);
CREATE VIRTUAL TABLE texts USING fts5(
    body, content='', detail=none, columnsize=0, tokenize='trigram case_sensitive 1'
);
INSERT INTO texts (texts, rank) VALUES ('hashsize', 16777216);
COMMIT;
"""
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)


class Unusable(TineError):
    """The index is corrupt. Delete it and build it anew."""

    code = "index_unusable"


def stamp(folder: str) -> tuple[int, ...] | None:
    """What tells one state of the file from another; None unless it is ours alone to write."""
    with contextlib.suppress(OSError):
        found = os.lstat(f"{folder}/{FILE_NAME}")
        # A second link means `cp -al`: writing in place would change the copy too.
        if stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
            return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def delete(folder: str) -> None:
    for suffix in ("", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{folder}/{FILE_NAME}{suffix}")


@contextlib.contextmanager
def opened(folder: str) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    try:
        with contextlib.closing(sqlite3.connect(f"{folder}/{FILE_NAME}")) as db, db:
            db.executescript("PRAGMA trusted_schema = OFF; PRAGMA cache_size = -32768")
            if not db.execute("SELECT 1 FROM sqlite_schema").fetchone():
                db.executescript(_SCHEMA)
            yield db
    except sqlite3.DatabaseError as cause:
        if getattr(cause, "sqlite_errorcode", 0) & 0xFF in _NO_ROOM:
            raise StorageError(f"cannot use the search index ({cause}); check the disk") from None
        raise Unusable(f"the search index is corrupt ({cause}); search again") from None


def folded(body: bytes | memoryview) -> str:
    return str(body, "utf-8", "replace").casefold()


def tokenisable(text: str) -> str:
    # SQLite ends a text at NUL, and reads these two noncharacters as U+FFFD.
    return text.replace("\0", " ").replace("\ufffe", " ").replace("\uffff", " ")
