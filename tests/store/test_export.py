import duckdb

from tests.harness.gateway import Gateway


def test_a_folders_name_does_not_replace_a_column_of_an_export(tmp_path):
    folder = "key=oops/project=oops"
    (tmp_path / folder).mkdir(parents=True)
    with Gateway(tmp_path / folder / "home") as gateway:
        gateway.write_rules("permit (principal is Client, action, resource);")
        caller = gateway.add_client()
        gateway.start()
        caller.skill("records.put", collection="c", key="k", value=7)
        assert gateway.cli("store", "export", tmp_path / "out.parquet").code == 0
    found = duckdb.sql(f"SELECT project, key, value FROM '{tmp_path}/out.parquet'").fetchall()
    assert found == [("default", "k", "7")]
