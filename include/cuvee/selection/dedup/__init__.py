"""Finds the documents that match a higher-ranked one, in jobs that any number of machines share.

    matching -> scatter -> match -> gather -> cuts -> verdicts

`matching` ranks the parts and deals them into chunks. A `scatter` job sorts a chunk's keys into
partitions. A `match` job finds the pairs of documents that share a key of one partition. A `gather`
job regroups a chunk's pairs by part. A match counts only if it lies within its source's cut, and a
cut depends on the duplicates before it, so `cuts` settles those source by source. `verdicts` then
gives any part's duplicates. How the work is divided changes nothing in them.
"""
