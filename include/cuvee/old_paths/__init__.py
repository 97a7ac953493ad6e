"""Import paths that Cuvee 0.1.0 offered, for modules that have since moved.

`cuvee` and `cuvee.spec` add this folder and its `spec` to their search paths, so `steps/tickets.py`
here is found as `cuvee.steps.tickets`. Cuvee's own code imports none of it.
"""
