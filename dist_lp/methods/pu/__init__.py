"""PU learning over stored blocks: shards of transport, the forest, and one score for all rows."""
