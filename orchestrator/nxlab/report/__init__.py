"""Says what a job, a sweep or a night established, in every format. This package is private.

`jobs` and `sweeps_and_nights` turn a document into the blocks of `blocks`, which `terminal`, `markdown`, `html` and
`junit` draw. The `*wording` modules spell single figures and sentences, for them and for the lab's messages.
"""
