"""The parts that watch a trajectory and write results, without changing its course."""
