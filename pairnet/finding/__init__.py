"""Track following, hit association, ambiguity resolution, and clustering by DBSCAN."""
