"""The nearest neighbours of rows of features, and the graph that they make.

A fit goes from `build` through `layout`, which sorts the rows into `cells`, to `all_pairs`, and
then to `weights`. Updates (`change`) and predictions (`query`) look for a few rows
among the stored ones, by `search`. All of them read the store through `index`.
"""
