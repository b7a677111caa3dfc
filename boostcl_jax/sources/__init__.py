"""A user's labelled images. The manual calls a class folder or a table of them a SOURCE.

`labelled` is the way in: it returns class names and an `ImageSet`, from a SOURCE or from what `memory` holds. It lists
class folders with `folders`, which passes over `clutter` and `masks` and recognises `splits`. `tables` makes a
DataFrame of any table: `sheets` opens its file, `headings` finds its columns, and `rows` names its faults. `names`
finds class names that are nearly the same. No image is opened here.
"""
