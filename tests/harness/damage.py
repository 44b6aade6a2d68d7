"""What disks and operators do to a data folder."""

import shutil

import duckdb

BLOCK_BYTES, HEADERS_BYTES = 256 * 1024, 3 * 4096


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x55
    path.write_bytes(content)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def damage_block(database, table):
    """In a block that holds the table's rows, so that the file still opens."""
    with duckdb.connect(database, read_only=True) as connection:
        query = f"SELECT max(block_id) FROM pragma_storage_info('{table}') WHERE block_id >= 0"
        [(block,)] = connection.execute(query).fetchall()
    assert block is not None
    flip(database, HEADERS_BYTES + block * BLOCK_BYTES + 100)


def wal(data):
    return data / "store.duckdb.wal"


def main(data):
    return data / "store.duckdb"


def newest(folder):
    return max(folder.iterdir())


def index_file(data, random):
    """One of the key index's, other than its shared memory, which SQLite makes anew."""
    paths = sorted((data / "keys").iterdir())
    return random.choice([path for path in paths if path.stat().st_size and not path.name.endswith("-shm")])


def cut_index(data, random):
    path = index_file(data, random)
    cut(path, random.randrange(path.stat().st_size))


def flip_index(data, random):
    """Several bytes that are in use, since most of a small index is free room and old pages."""
    path = index_file(data, random)
    used = [offset for offset, byte in enumerate(path.read_bytes()) if byte]
    for offset in random.sample(used, min(len(used), random.choice([1, 20]))):
        flip(path, offset)


# Each takes the data folder and a seeded random.Random.
WAL_FAULTS = {
    "WAL cut short": lambda data, random: cut(wal(data), random.randrange(wal(data).stat().st_size)),
    "WAL deleted": lambda data, random: wal(data).unlink(),
    "WAL byte flipped": lambda data, random: flip(wal(data), random.randrange(wal(data).stat().st_size)),
}
INDEX_FAULTS = {
    "key index deleted": lambda data, random: shutil.rmtree(data / "keys"),
    "key index cut short": cut_index,
    "key index flipped": flip_index,
}
MAIN_FAULTS = {
    "header damaged": lambda data, random: flip(main(data), random.randrange(4096)),
    "file empty": lambda data, random: cut(main(data), 0),
    "file halved": lambda data, random: cut(main(data), main(data).stat().st_size // 2),
    "data block damaged": lambda data, random: damage_block(main(data), "records"),
    "file missing": lambda data, random: main(data).unlink(),
}
