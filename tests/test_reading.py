import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pairnet import InputError, find_events
from pairnet.event_data.event import Event
from pairnet.event_data.measurements import MAX_HITS_PER_EVENT, build_measurements
from pairnet.io.writers import write_event


def read_single_event(source):
    (files,) = find_events(source)
    return files.read()


def get_part_path(prefix, name="hits"):
    return Path(f"{prefix}-{name}.csv")


def rewrite_table(path, change, **options):
    change(pd.read_csv(path)).to_csv(path, **{"index": False} | options)


def write_zip(prefix):
    with zipfile.ZipFile(prefix.parent.parent / "train_1.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in prefix.parent.iterdir():
            archive.write(path, f"train_100_events/{path.name}")
            archive.writestr(f"__MACOSX/train_100_events/._{path.name}", "")
    return archive.filename


def assert_events_equal(a, b):
    for name in ("hits", "cells", "truth", "particles"):
        pd.testing.assert_frame_equal(getattr(a, name), getattr(b, name), check_dtype=False, check_like=True)


@pytest.mark.parametrize(
    "source",
    [
        str,
        get_part_path,
        lambda p: get_part_path(p, "truth"),
        lambda p: p.parent,
        lambda p: p.parent / "event*7",
        lambda p: p.parent / "*.csv",
        write_zip,
    ],
)
def test_every_way_to_name_an_event(small_event, prefix, source):
    event = read_single_event(source(prefix))
    assert event.id == 7
    assert_events_equal(event, small_event)


def test_a_directory_with_both_compressed_and_plain_files_and_a_blacklist(small_event, prefix):
    Path(f"{prefix}-hits.csv.gz").write_bytes(gzip.compress(get_part_path(prefix).read_bytes()))
    Path(f"{prefix}-cells.csv.gz").write_bytes(gzip.compress(get_part_path(prefix, "cells").read_bytes()))
    get_part_path(prefix, "cells").unlink()
    (prefix.parent / "event000000099-blacklist_hits.csv").write_text("hit_id\n1\n")
    assert_events_equal(read_single_event(prefix.parent), small_event)


def test_parquet(small_event, prefix):
    for name in ("hits", "cells", "truth", "particles"):
        getattr(small_event, name).to_parquet(f"{prefix}-{name}.parquet")
        get_part_path(prefix, name).unlink()
    assert_events_equal(read_single_event(prefix), small_event)


TEXT_VARIANTS = {
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "bom": lambda t: "\ufeff" + t,
    "blank lines": lambda t: "\n" + t.replace("\n", "\n\n", 5) + "\n \n",
    "empty rows": lambda t: t + "," * t.split("\n")[0].count(",") + "\n",
    "semicolons": lambda t: t.replace(",", ";"),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "tabs": lambda t: t.replace(",", "\t"),
    "upper case": str.upper,
    "spaces": lambda t: t.replace(",", ", "),
    "title": lambda t: "Run 3, exported\n\n" + t,
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_files_as_users_save_them(small_event, prefix, variant):
    for path in prefix.parent.iterdir():
        path.write_bytes(TEXT_VARIANTS[variant](path.read_text()).encode())
    assert_events_equal(read_single_event(prefix), small_event)


def test_shuffled_columns_and_an_index_column(small_event, prefix):
    for path in prefix.parent.iterdir():
        rewrite_table(path, lambda frame: frame[frame.columns[::-1]], index=True)
    assert_events_equal(read_single_event(prefix), small_event)


def replace_first_value(column, value):
    return lambda frame: frame.assign(**{column: [value, *frame[column][1:]]})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("hits", lambda f: f.drop(columns="z"), "missing column z"),
        ("hits", replace_first_value("module_id", 9999), "hit 1 is on an unknown module"),
        ("hits", replace_first_value("hit_id", 2), "hit_id 2 is repeated"),
        ("hits", replace_first_value("x", np.inf), "x in data row 1 is 'inf', not a finite number"),
        ("hits", replace_first_value("y", np.nan), "y in data row 1"),
        ("hits", replace_first_value("y", "abc"), "y in data row 1 is 'abc'"),
        ("hits", replace_first_value("layer_id", 2.5), "not an integer"),
        ("hits", lambda f: f.assign(x=f.x / 1000, y=f.y / 1000, z=f.z / 1000), "must be in mm"),
        ("hits", lambda f: pd.DataFrame({"particle_id": [1], "geometry_id": [2], "tx": [0.1]}), "ACTS"),
        ("hits", lambda f: f.assign(x=-f.x), "check the axes and the module numbering"),
        ("hits", lambda f: f.assign(hit_id=f.hit_id.astype("uint64") + 2**63), "above the limit"),
        ("cells", lambda f: f.assign(hit_id=f.hit_id + 10**7), "another event's"),
        ("cells", lambda f: f.assign(ch1=0), "ch1 is not at"),
        ("cells", lambda f: pd.concat([f, f]), "more than once"),
        ("cells", lambda f: f.assign(hit_id=f.hit_id[::-1].to_numpy()), "another event's"),
        ("truth", lambda f: f.astype({"particle_id": float}), "rounded through floats"),
    ],
)
def test_bad_input_gets_one_line_with_the_file_and_the_cause(detector, prefix, name, change, message):
    rewrite_table(get_part_path(prefix, name), change)
    with pytest.raises(InputError, match=message) as error:
        build_measurements(read_single_event(prefix), detector)
    assert str(error.value).startswith(str(get_part_path(prefix, name)))
    assert "\n" not in str(error.value)


def test_files_cut_short(prefix):
    archive = Path(write_zip(prefix))
    archive.write_bytes(archive.read_bytes()[:-5000])
    with pytest.raises(InputError, match="cut short"):
        read_single_event(archive)
    text = get_part_path(prefix).read_bytes()
    get_part_path(prefix).write_bytes(text[: text.rindex(b".")])
    with pytest.raises(InputError, match="cut short"):
        read_single_event(prefix)
    get_part_path(prefix).unlink()
    Path(f"{prefix}-hits.csv.gz").write_bytes(gzip.compress(text)[:-100])
    with pytest.raises(InputError, match="cut short"):
        read_single_event(prefix)


def test_sources_that_name_no_event_or_one_twice(small_event, prefix, tmp_path):
    with pytest.raises(InputError, match="no events here"):
        find_events(tmp_path / "nothing")
    write_event(small_event, tmp_path / "copy")
    with pytest.raises(InputError, match="both event 7"):
        find_events(tmp_path)
    get_part_path(prefix).unlink()
    with pytest.raises(InputError, match="no hits file"):
        find_events(prefix)


def test_an_event_past_the_limit_is_refused(detector):
    with pytest.raises(InputError, match="the limit is 2,000,000"):
        build_measurements(Event(0, pd.DataFrame({"hit_id": np.arange(MAX_HITS_PER_EVENT + 1)})), detector)


def test_clusters_match_a_plain_summary(detector, small_event):
    shuffled = Event(0, small_event.hits, small_event.cells.sample(frac=1, random_state=0))
    hits, groups = build_measurements(shuffled, detector).hits, small_event.cells.groupby("hit_id")
    hits = hits[np.argsort(hits["row"])]
    assert np.array_equal(hits["cell_count"], groups.size().clip(upper=127))
    assert np.array_equal(hits["size_v"], groups.ch1.max() - groups.ch1.min() + 1)
    np.testing.assert_allclose(hits["value_sum"], groups.value.sum(), rtol=1e-5)


def test_sensor_depths_of_a_real_codalab_event(detector, real_events):
    layers = build_measurements(real_events[21001], detector).geometry.layers
    np.testing.assert_allclose(layers["depth"] / layers["module_t"], np.where(layers["is_barrel"], 1, 2), rtol=0.04)
