"""Now `cuvee.stages`."""
