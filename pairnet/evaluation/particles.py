"""The true quantities of each particle that metrics are plotted against."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pairnet.event_data.hit_weights import is_primary
from pairnet.event_data.truth import MAX_PROMPT_RADIUS

MAX_COLLISION_RADIUS, MIN_COLLISION_PARTICLES = 0.1, 3  # mm, and particles at one vertex, for it to count as pile-up


def _measure_isolation(eta: pd.Series, phi: pd.Series) -> pd.Series:
    """ΔR in η and φ to the nearest other particle."""
    points = np.column_stack([eta, (phi.astype(float) + np.pi) % (2 * np.pi)])
    return pd.Series(KDTree(points, boxsize=[0, 2 * np.pi]).query(points, 2)[0][:, 1], eta.index)


def describe_particles(particles: pd.DataFrame, labelled_hits: pd.DataFrame) -> pd.DataFrame:
    """`labelled_hits` has the `particle_id`, `volume_id` and `layer_id` of each hit."""
    pt, ids = np.hypot(particles["px"], particles["py"]), particles["particle_id"]
    table = pd.DataFrame({"particle_id": ids, "pt": pt, "eta": np.arcsinh(particles["pz"] / pt)})
    table["phi"], table["radius"] = (
        np.arctan2(particles["py"], particles["px"]),
        np.hypot(particles["vx"], particles["vy"]),
    )
    for name, hits in (("nhits", labelled_hits), ("nlayers", labelled_hits.drop_duplicates())):
        table[name] = hits["particle_id"].value_counts().reindex(ids, fill_value=0).to_numpy()
    vertex_sizes = particles["vz"][table["radius"] < MAX_COLLISION_RADIUS].value_counts()
    table["primary"], table["pileup"] = is_primary(particles), (vertex_sizes >= MIN_COLLISION_PARTICLES).sum()
    visible = table[(table["nhits"] > 0) & np.isfinite(table["eta"])]
    table["distance"] = _measure_isolation(visible["eta"], visible["phi"]) if len(visible) else np.nan
    return table


def compute_true_parameters(particles: pd.DataFrame, bending: float) -> pd.DataFrame:
    """At the perigee, for prompt particles and otherwise NaN. `bending` is the curvature for each unit of q / pT."""
    vx, vy, vz, px, py, pz = (particles[name].astype(float) for name in ("vx", "vy", "vz", "px", "py", "pz"))
    pt, phi = np.hypot(px, py), np.arctan2(py, px)
    charge: Any = particles.get("q", np.nan)
    arc: Any = -(vx * np.cos(phi) + vy * np.sin(phi))
    angle = np.nan_to_num(bending * charge / pt) * arc
    columns = {
        "d0": vy * np.cos(phi) - vx * np.sin(phi) - angle * arc / 2,
        "z0": vz + arc * pz / pt,
        "phi": phi + angle,
    }
    table = pd.DataFrame(columns | {"theta": np.arctan2(pt, pz), "qop": charge / np.hypot(pt, pz)})
    return table.where(pd.Series(np.hypot(vx, vy) < MAX_PROMPT_RADIUS), axis=0)
