import gzip
import zipfile
from pathlib import Path

import pytest

import pairnet
from pairnet.config import DEFAULT_DETECTOR
from pairnet.detector.module_table import build_module_table
from pairnet.io.sources import add_kaggle_blacklists
from pairnet.training.events import read_training_event


@pytest.fixture
def download(prefix, tmp_path):
    """A directory like Kaggle's."""
    (directory := tmp_path / "download").mkdir()
    for name in ("train_1", "train_sample"):
        with zipfile.ZipFile(directory / f"{name}.zip", "w") as archive:
            for path in prefix.parent.iterdir():
                archive.write(path, f"{name}/{path.name}")
    with zipfile.ZipFile(directory / "blacklist_training.zip", "w") as archive:
        archive.writestr(f"blacklist/{prefix.name}-blacklist_hits.csv", "hit_id\n1\n2\n")
        archive.writestr("blacklist/event000009999-blacklist_hits.csv", "hit_id\n3\n")
    with zipfile.ZipFile(directory / "detectors.zip", "w") as archive:
        archive.writestr("detectors.csv", build_module_table(DEFAULT_DETECTOR).to_csv(index=False))
    return directory


@pytest.mark.parametrize("name", ["", "train_*.zip", "train_1.zip"])
def test_kaggles_download_gives_each_event_once_with_its_blacklist(download, small_event, name):
    events = pairnet.find_events(download / name)
    add_kaggle_blacklists(events)
    assert [files.id for files in events] == [small_event.id]
    assert set(small_event.hits.hit_id) - set(read_training_event(events[0]).hits.hit_id) == {1, 2}


def test_the_detector_is_read_from_a_zip(download, detector):
    assert pairnet.load_detector(download / "detectors.zip").module_ids.tolist() == detector.module_ids.tolist()


def test_deflate64_is_refused_with_its_remedy(download):
    path, deflate64 = download / "train_1.zip", 9
    with zipfile.ZipFile(path, "a") as archive:
        for member in archive.infolist():
            member.compress_type = deflate64
        archive.comment = b"rewrite the directory"
    with pytest.raises(pairnet.InputError, match="unzip it first"):
        pairnet.read_event(path)


def test_the_named_file_is_read_and_not_its_other_format(prefix, small_event):
    path = Path(f"{prefix}-hits.csv.gz")
    path.write_bytes(gzip.compress(small_event.hits[:5].to_csv(index=False).encode()))
    assert len(pairnet.read_event(path).hits) == 5


def test_frames_are_writable_and_keep_particle_type(prefix, small_event):
    small_event.particles.assign(particle_type=211).to_csv(f"{prefix}-particles.csv", index=False)
    event = pairnet.read_event(prefix)
    assert (event.particles.particle_type == 211).all()
    for frame in (event.hits, event.cells, event.truth, event.particles):
        for column in frame:
            frame.loc[frame.index < 3, column] = 0
        assert not frame[:3].any(axis=None)


def test_a_prefetched_table_is_used_once_and_keeps_its_files_earlier_state(prefix):
    (files,) = pairnet.find_events(prefix)
    files.prefetch_tables(["hits", "blacklist_hits"])
    hit_count = len(files.read_table("hits"))
    path = files.files["hits"].path
    size = path.stat().st_size
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert files.get_file_stat("hits").st_size == size
    assert len(files.read_table("hits")) == hit_count - 1
