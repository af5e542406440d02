"""File formats and Python objects, each opened as a read plan: a `Table` or a `MatrixPlan`.

A plan is a plain value that is made from a sample of the source. `split` cuts it into plans of one
partition each, and any process that sees the same files can read one that is `portable`.
"""
