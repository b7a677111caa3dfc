"""From images to the features that heads read.

An `encoder` is a backbone under an adapter. It runs a compiled program from `passes`, or one in int8 from `quantised`.
`sources` says which of a method's passes a head reads.
"""
