"""What the association network sees of a track and a hit near it. `finding` computes them as it searches."""

from typing import NamedTuple

ABSENT_LLR = -15.0  # the log-likelihood ratio that stands for no hit


class LayerFeatures(NamedTuple):
    """Of the track, on the hit's layer."""

    quality: float
    layers_before: float
    layers_after: float
    holes_between: float  # this layer and the nearest of the track's hits
    chi2_before: float  # of the hits on the neighboring layers, which this layer did not influence
    chi2_after: float
    hits_on_layer: float
    scattering_scale: float
    d0_pull: float
    z0_pull: float


class HitFeatures(NamedTuple):
    llr: float
    chi2: float
    peak: float  # the log density of the predicted position
    cluster_llr: float
    cells: float
    own: float  # 1 if the track has the hit already
    margin: float  # over the layer's best other hit
    overlap_llr: float  # of that hit, after an update by this one
    same_module: float  # as that hit
    coverage: float
    edge: float
    d0_pull_with: float  # of the track, if this were its first hit
    z0_pull_with: float
    log_qopt: float
    cot: float
    outward: float
    log_r: float
    z: float
    barrel: float
    density: float
    proximity: float


class CompetitorFeatures(NamedTuple):
    """Of the strongest association of another track with the same hit."""

    competitor: float  # 1 if there is one
    competitor_llr: float
    competitor_advantage: float
    competitor_chi2: float
    competitor_margin: float
    competitor_own: float
    competitor_quality: float
    competitor_hits: float
    hits: float  # of this track


ASSOCIATION_INPUTS = [*LayerFeatures._fields, *HitFeatures._fields, *CompetitorFeatures._fields]
COMPETITOR_COLUMN = ASSOCIATION_INPUTS.index(CompetitorFeatures._fields[0])
