"""Roads of several links: their routes, their junctions, and the 4D-Var that finds queues from counts."""
