"""Benchmarks: datasets with a training and a test split, cut into tasks.

`sources.load_benchmark` is the way in. It picks a reader for each `data.source`, and `plans` deals the classes out to
tasks. The readers are `own` for a user's folders and tables, `tfds` with `records`, and `aircraft` and `cars` with
`archives`. `downloads` says how to get a dataset that is missing.
"""
