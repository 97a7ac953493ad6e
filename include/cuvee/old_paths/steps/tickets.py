"""Now `cuvee.spec.requests`."""

from cuvee.spec.requests import PartCounts, Request, Result

__all__ = ["PartCounts", "Request", "Result"]
