"""The role of each network in a model, and the inputs that it takes."""

from pairnet.models.association_features import ASSOCIATION_INPUTS
from pairnet.models.cluster_features import CLUSTER_INPUTS
from pairnet.models.doublet_features import DOUBLET_INPUTS
from pairnet.models.layer_connections import KINDS
from pairnet.models.match_features import MATCH_INPUTS
from pairnet.models.quality_features import QUALITY_INPUTS
from pairnet.models.secondary_features import SECONDARY_INPUTS
from pairnet.models.triplet_features import TRIPLET_INPUTS

CLUSTER_ROLE, ASSOCIATION_ROLE, MATCH_ROLE = "cluster", "claim", "match"
SECONDARY_SEED_ROLE, SECONDARY_QUALITY_ROLE = SECONDARY_ROLES = (
    "secondary_seed",
    "secondary_quality",
)
OPTIONAL_ROLES = {MATCH_ROLE, *SECONDARY_ROLES}  # a model may lack them
COMPACT_ROLES = {
    **{f"{kind}_pair": DOUBLET_INPUTS for kind in KINDS},
    **{f"{kind}_seed": TRIPLET_INPUTS for kind in KINDS},
    **{f"{kind}_quality": QUALITY_INPUTS for kind in KINDS},
    SECONDARY_SEED_ROLE: SECONDARY_INPUTS,
    SECONDARY_QUALITY_ROLE: QUALITY_INPUTS,
    CLUSTER_ROLE: CLUSTER_INPUTS,
    ASSOCIATION_ROLE: ASSOCIATION_INPUTS,
    MATCH_ROLE: MATCH_INPUTS,
}
MAIN_ROLE, NARROW_ROLE, PRUNER_ROLE = ALL_PAIRS_ROLES = "paper", "paper_narrow", "paper_pruner"
