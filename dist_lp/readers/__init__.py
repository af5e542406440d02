"""Reading the user's inputs. `reader.Reader` is the way in.

`formats` turns a source into a read plan: a `Table` or a `MatrixPlan`. `roles` reads a plan as
edges, labels, features, ids or scores.
"""
