"""`pairnet simulate`."""

from omegaconf import DictConfig
from tqdm import tqdm

from pairnet.backend.threads import map_parallel
from pairnet.cli.common import (
    convert_to_dict,
    create_output_directory,
    get_count,
    get_detector_request,
    get_thread_count,
    get_versions,
)
from pairnet.cli.records import write_json
from pairnet.config import parse_settings
from pairnet.errors import InputError
from pairnet.io.files import PARTS
from pairnet.io.sources import FORMATS
from pairnet.io.writers import write_event
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event


def main(config: DictConfig) -> None:
    settings, detector = (
        parse_settings(SimulationSettings, config.simulation),
        get_detector_request(config).build_detector()[0],
    )
    first, seed = get_count(config, "first", 0), get_count(config, "seed", 0)
    event_ids, output_directory = (
        range(first, first + get_count(config, "events")),
        create_output_directory(config, "simulate"),
    )
    paths = (
        output_directory / f"event{i:09d}-{part}{suffix}" for i in event_ids for part in PARTS for suffix in FORMATS
    )
    existing = [path for path in paths if path.exists()]
    if other_formats := [path for path in existing if path.suffix != ".csv"]:
        raise InputError(f"{other_formats[0]} exists, and is not a simulated file; choose another out= or first=")
    if existing and not config.overwrite:
        raise InputError(f"{existing[0]} exists; choose another out= or first=, or add overwrite=true")

    with tqdm(total=len(event_ids), unit="event", leave=False, disable=None) as progress:

        def write_simulated_event(event_id: int) -> int:
            event = simulate_event(detector, settings, seed, event_id)
            write_event(event, output_directory)
            progress.update()
            return len(event.hits)

        hit_counts = map_parallel(write_simulated_event, event_ids, get_thread_count(config))
    write_json(convert_to_dict(config) | {"version": get_versions()}, output_directory / f"simulation{first:09d}.json")
    noun = "events" if len(event_ids) > 1 else "event"
    print(f"Wrote {len(event_ids)} {noun} with {sum(hit_counts):,} hits to {output_directory}")
