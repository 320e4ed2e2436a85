"""Finding events of any format from a prefix, a file, a directory, a zip or a glob."""

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pairnet.errors import InputError
from pairnet.io.acts import PARTS_BY_FILE, TRACKS_PREFIX, ActsEventFiles
from pairnet.io.colliderml import find_colliderml_events
from pairnet.io.files import PARTS, EventFiles, TableFile, list_zip_members

BLACKLIST_PARTS = ("blacklist_hits", "blacklist_particles")
ACTS_ONLY_PARTS = PARTS_BY_FILE.keys() - PARTS
KAGGLE_BLACKLIST_ZIP = "blacklist_training.zip"
FORMATS = (".parquet", ".csv", ".csv.gz")  # in order of preference, which is that of reading speed
_FILE_NAME = re.compile(
    rf"(?P<stem>[^.].*?)-(?P<part>{'|'.join([*PARTS, *BLACKLIST_PARTS, *sorted(ACTS_ONLY_PARTS)])}|{TRACKS_PREFIX}\w+)"
    rf"(?P<format>{'|'.join(map(re.escape, FORMATS))})",
    re.IGNORECASE,
)


def _list_files_with_prefix(prefix: Path, stem: str) -> Iterator[TableFile]:
    for path in prefix.parent.glob(f"{glob.escape(stem)}-*"):
        if (match := _FILE_NAME.fullmatch(path.name)) and match["stem"] == stem:
            yield TableFile(path)


def _list_files(path: Path) -> Iterator[TableFile]:
    if path.is_dir():
        files = [TableFile(entry) for entry in path.rglob("*-*") if _FILE_NAME.fullmatch(entry.name)]
        archives = path.glob("[!.]*.zip", case_sensitive=False)
        yield from files or (member for archive in archives for member in list_zip_members(archive))
    elif path.is_file() and path.suffix.lower() == ".zip":
        yield from list_zip_members(path)
    elif match := _FILE_NAME.fullmatch(path.name):
        if path.exists():
            siblings = _list_files_with_prefix(path, match["stem"])
            yield TableFile(path)
            yield from (file for file in siblings if f"-{match['part']}.".lower() not in file.name.lower())
    else:
        yield from _list_files_with_prefix(path, path.name)


def _parse_event_id(stem: str) -> int:
    return int((re.findall(r"\d+", stem) or [0])[-1])


def _group_by_event(files: Iterable[TableFile]) -> list[EventFiles]:
    """In order of event number. Of several files with one prefix and part, the fastest to read is taken."""
    matches = [(match, file) for file in files if (match := _FILE_NAME.fullmatch(file.name))]
    events: dict[str, EventFiles] = {}
    for match, file in sorted(matches, key=lambda item: (FORMATS.index(item[0]["format"].lower()), str(item[1]))):
        prefix = str(file).removesuffix(match[0]) + match["stem"]
        event = events.setdefault(prefix, EventFiles(_parse_event_id(match["stem"]), prefix))
        event.files.setdefault(match["part"].lower(), file)
    return sorted(events.values(), key=lambda event: (event.id, event.prefix))


def _add_blacklists(events: Iterable[EventFiles], blacklists: Iterable[EventFiles]) -> None:
    files_by_id = {blacklist.id: blacklist.files for blacklist in blacklists}
    for event in events:
        event.files = files_by_id.get(event.id, {}) | event.files


def _is_zipped(event: EventFiles) -> bool:
    return "hits" in event.files and bool(event.files["hits"].member)


def add_kaggle_blacklists(events: list[EventFiles]) -> None:
    """Give zipped events their blacklists from Kaggle's separate zip, if that is beside them."""
    zipped = [(event, event.files["hits"].path.parent) for event in events if _is_zipped(event)]
    for directory in {directory for _, directory in zipped}:
        if (path := directory / KAGGLE_BLACKLIST_ZIP).exists():
            _add_blacklists((e for e, parent in zipped if parent == directory), _group_by_event(list_zip_members(path)))


def _is_zipped_copy(a: EventFiles, b: EventFiles) -> bool:
    """Kaggle's train_sample.zip repeats events of train_1.zip."""
    first, second = ({part: file.member_crc for part, file in event.files.items()} for event in (a, b))
    return first == second and all(first.values())


def _find_named_events(paths: list[Path]) -> list[EventFiles]:
    """Those in files named PREFIX-PART, as TrackML's and ACTS's are."""
    events: dict[int, EventFiles] = {}
    blacklists = []
    for event in _group_by_event({file for path in paths for file in _list_files(path)}):
        if not event.files.keys().isdisjoint(ACTS_ONLY_PARTS):
            event = ActsEventFiles.from_files(event)
        elif event.files.keys().isdisjoint(PARTS):
            blacklists.append(event)
            continue
        elif "hits" not in event.files:
            raise InputError(f"{event.prefix}: no hits file beside {next(iter(event.files.values()))}")
        if (first := events.setdefault(event.id, event)) is not event and not _is_zipped_copy(first, event):
            raise InputError(f"{first.prefix} and {event.prefix} are both event {event.id}; name one of them")
    _add_blacklists(events.values(), blacklists)
    return list(events.values())


def _find_other_events(paths: list[Path]) -> list[EventFiles]:
    """Those in ColliderML's shards, or else one for each table of hits that `paths` names."""
    files = [path for path in paths if path.is_file() and path.name.lower().endswith(FORMATS)]
    shards = [file for file in files if file.suffix.lower() == ".parquet"]
    shards += [shard for path in paths if path.is_dir() for shard in path.rglob("[!.]*.parquet")]
    if events := find_colliderml_events(shards):
        return events
    events = [EventFiles(_parse_event_id(file.name), str(file), {"hits": TableFile(file)}) for file in files]
    if len({event.id for event in events}) < len(events):
        raise InputError(f"{files[0]} and the other files need distinct event numbers in their names")
    return sorted(events, key=lambda event: event.id)


def find_events(source: str | Path) -> list[EventFiles]:
    """Every event that `source` names, in order of event number. Reads no hit."""
    paths = [path := Path(source).expanduser()]
    if not path.exists() and not any(_list_files(path)):
        patterns = f"{path}", f"{path}-hits.*", f"{path}-measurements.*"
        paths = [Path(entry) for pattern in patterns for entry in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    if not (events := _find_named_events(paths) or _find_other_events(paths)):
        raise InputError(
            f"{source}: no events here; expected files named like event000001000-hits.csv or "
            "event000000000-measurements.csv, or ColliderML's Parquet files"
        )
    return events
