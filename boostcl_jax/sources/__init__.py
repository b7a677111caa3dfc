"""A user's labelled images. The manual calls a class folder or a table of them a SOURCE.

`labelled` is the way in: it returns class names and an `ImageSet`, from a SOURCE or from images in memory. It lists
class folders with `folders`, which passes over `clutter` and recognises `splits`, and reads rows with `tables`.
`names` finds class names that are nearly the same. No image is opened here.
"""
