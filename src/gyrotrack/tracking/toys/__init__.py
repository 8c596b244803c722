"""Four small detectors that are nothing like TrackML's, to try the tracker on without any data.

Pions fly from surface to surface along exact helices or lines. At each they may leave a smeared hit, and they scatter
and lose energy. There are no decays, no secondaries and no shared hits.
"""
