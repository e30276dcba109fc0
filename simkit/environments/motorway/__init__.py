"""A motorway with metered on-ramps, as the METANET model describes it."""
