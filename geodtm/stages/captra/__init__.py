"""CAPTRA (Weng et al. 2021) for rigid objects: coordinates and rotation from a pose-canonicalised cloud."""
