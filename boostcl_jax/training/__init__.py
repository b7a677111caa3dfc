"""The gradient phase of a stage: what an adapter is trained towards, and on which views of the images.

`stage.train` is the way in. It feeds a task's images to `optimisation.loop`, with an `objective` that runs the adapter
and scores its features by one of the `criteria`. `distillation` and `patch_dropout` are options of that objective.
"""
