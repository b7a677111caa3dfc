"""The one gradient loop, which trains adapters and heads alike.

`loop.fit` minimises any loss with an `optimiser`. Its callers build theirs from `losses` and `layers`.
"""
