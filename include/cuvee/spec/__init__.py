"""The models of what users write and what Cuvee publishes: blends, locks and manifests."""

__path__.append(f"{__path__[0].removesuffix('spec')}old_paths/spec")
