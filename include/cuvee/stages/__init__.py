"""A module for each stage of a build, and the helpers that only stages use.

`cuvee.core.graph` declares the stages and their order, and `cuvee.runners` runs them. A stage takes
a `TaskRef`, and finds all else in the run's state in the store, so any machine can run it. A mapped
stage only lists one batch's jobs, which the runner gives to a pool of workers.
"""
