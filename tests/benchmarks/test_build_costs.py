from benchmarks.studies.build_costs import multiplied
from cubinet._format.manifest_file import read_manifest
from cubinet_build.catalog.diff import compare
from tests.support.samples import variant, write_catalog


def test_the_timed_diff_finds_every_variant_changed_and_none_damaged(tmp_path):
    manifest = read_manifest(write_catalog(tmp_path / "model", variant()))
    difference = compare(*(multiplied(manifest, 5, tmp_path / name) for name in ("old", "new")))
    assert len(difference.changed) == 5
    assert difference.old_damage == difference.new_damage == []
