"""From a problem and its options to jobs, and from the jobs' outputs to a solution."""
